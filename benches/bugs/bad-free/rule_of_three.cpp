// A class that owns an array is copied with its pointer.
#include <cstdio>

struct Image {
  Image(int width, int height) : size(width * height), pixels(new unsigned char[size]()) {}
#ifdef FIXED
  Image(const Image &other) : Image(other.size, 1) {
    for (int i = 0; i < size; i++) pixels[i] = other.pixels[i];
  }
#endif
  ~Image() {
    delete[] pixels;  // BUG
  }
  int size;
  unsigned char *pixels;
};

static int brightness(Image image) {
  int sum = 0;
  for (int i = 0; i < image.size; i++) sum += image.pixels[i];
  return sum / image.size;
}

int main() {
  Image image(64, 48);
  std::printf("%d\n", brightness(image));
}
