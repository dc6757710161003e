// Two `shared_ptr`s are made from one raw pointer.
#include <cstdio>
#include <memory>

struct Texture {
  int width = 256, height = 256;
};

int main() {
  std::shared_ptr<Texture> wall(new Texture);
#ifdef FIXED
  std::shared_ptr<Texture> floor(wall);
#else
  std::shared_ptr<Texture> floor(wall.get());
#endif
  std::printf("%d by %d\n", wall->width, floor->height);
  wall.reset();
  floor.reset();  // BUG
}
