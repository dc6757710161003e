// Removing an element moves one element too many.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct point {
  double x, y;
};

static void remove_at(struct point *points, size_t *count, size_t index) {
#ifdef FIXED
  size_t after = *count - index - 1;
#else
  size_t after = *count - index;
#endif
  memmove(points + index, points + index + 1, after * sizeof *points);  // BUG
  --*count;
}

int main(void) {
  size_t count = 8;
  struct point *path = malloc(count * sizeof *path);
  for (size_t i = 0; i < count; i++) path[i] = (struct point){i, i * i};
  remove_at(path, &count, 2);
  for (size_t i = 0; i < count; i++) printf("%g %g\n", path[i].x, path[i].y);
  free(path);
}
