// A string from C is given to a `unique_ptr`, which deletes it.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

int main() {
#ifdef FIXED
  std::unique_ptr<char, void (*)(void *)> list(strdup("red,green,blue"), std::free);
#else
  std::unique_ptr<char[]> list(strdup("red,green,blue"));
#endif
  for (char *word = std::strtok(list.get(), ","); word; word = std::strtok(nullptr, ",")) {
    std::puts(word);
  }
}  // BUG
