// A loop that goes backwards starts at `size()`.
#include <cstdio>
#include <vector>

static void print_newest_first(const std::vector<long> &times) {
#ifdef FIXED
  int last = static_cast<int>(times.size()) - 1;
#else
  int last = static_cast<int>(times.size());
#endif
  for (int i = last; i >= 0; i--) {
    std::printf("%ld\n", times[i]);  // BUG
  }
}

int main() { print_newest_first({1700000000, 1700000060, 1700000300, 1700003600, 1700086400}); }
