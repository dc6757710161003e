// A magic number is compared with a file that is shorter than it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int has_magic(const char *contents, size_t size, const char *magic) {
#ifdef FIXED
  if (size < strlen(magic)) return 0;
#else
  (void)size;
#endif
  return memcmp(contents, magic, strlen(magic)) == 0;  // BUG
}

int main(void) {
  char *contents = memcpy(malloc(3), "GIF", 3);
  puts(has_magic(contents, 3, "GIF89a") ? "an image" : "something else");
  free(contents);
}
