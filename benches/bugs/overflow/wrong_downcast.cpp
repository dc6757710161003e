// A shape is cast to a class that it is not.
#include <cstdio>

struct Shape {
  virtual ~Shape() = default;
  double x = 0, y = 0;
};
struct Circle : Shape {
  double radius = 1;
};
struct Rectangle : Shape {
  double width = 1, height = 1;
};

static void set_height(Shape *shape, double height) {
#ifdef FIXED
  auto *rectangle = dynamic_cast<Rectangle *>(shape);
#else
  auto *rectangle = static_cast<Rectangle *>(shape);
#endif
  if (rectangle) rectangle->height = height;  // BUG
}

int main() {
  Shape *selection[] = {new Rectangle, new Circle};
  for (Shape *shape : selection) set_height(shape, 2.5);
  for (Shape *shape : selection) {
    std::printf("at %g, %g\n", shape->x, shape->y);
    delete shape;
  }
}
