// An iterator is advanced after its element was erased.
#include <cstdio>
#include <map>

static void expire(std::map<int, long> &deadlines, long now) {
#ifdef FIXED
  for (auto it = deadlines.begin(); it != deadlines.end();) {
    it = it->second < now ? deadlines.erase(it) : std::next(it);
  }
#else
  for (auto it = deadlines.begin(); it != deadlines.end(); ++it) {  // BUG
    if (it->second < now) deadlines.erase(it);
  }
#endif
}

int main() {
  std::map<int, long> deadlines = {{1, 500}, {2, 90}, {3, 700}, {4, 650}};
  expire(deadlines, 100);
  std::printf("%zu left\n", deadlines.size());
}
