// An error message names a path that has just been freed.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int check_extension(const char *name) {
  char *path = malloc(strlen(name) + sizeof "uploads/");
  sprintf(path, "uploads/%s", name);
  int is_image = strstr(path, ".png") != NULL;
#ifdef FIXED
  if (!is_image) printf("%s is not an image\n", path);
  free(path);
#else
  free(path);
  if (!is_image) printf("%s is not an image\n", path);  // BUG
#endif
  return is_image;
}

int main(void) { printf("%d accepted\n", check_extension("cat.png") + check_extension("cv.pdf")); }
