// A vector grows in the middle of a loop over it.
#include <cstdio>
#include <vector>

int main() {
  std::vector<int> chunks = {900, 2500, 400, 1200};
#ifdef FIXED
  for (size_t i = 0; i < chunks.size(); i++) {
    int size = chunks[i];
#else
  for (int size : chunks) {  // BUG
#endif
    if (size > 1500) chunks.push_back(size - 1500);
    std::printf("sending %d\n", size > 1500 ? 1500 : size);
  }
}
