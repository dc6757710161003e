// An array of objects with destructors is released by `delete`.
#include <cstdio>
#include <string>

int main() {
  auto *names = new std::string[3]{"north", "east", "south"};
  for (int i = 0; i < 3; i++) std::puts(names[i].c_str());
#ifdef FIXED
  delete[] names;
#else
  delete names;  // BUG
#endif
}
