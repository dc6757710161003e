// `std::copy` does not make its destination grow.
#include <algorithm>
#include <cstdio>
#include <vector>

static std::vector<int> concatenate(const std::vector<int> &a, const std::vector<int> &b) {
#ifdef FIXED
  std::vector<int> all(a.size() + b.size());
#else
  std::vector<int> all(a.size());
#endif
  auto next = std::copy(a.begin(), a.end(), all.begin());
  std::copy(b.begin(), b.end(), next);  // BUG
  return all;
}

int main() {
  for (int port : concatenate({22, 25, 80, 110, 443}, {8080, 8443})) std::printf("%d\n", port);
}
