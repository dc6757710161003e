// A prefix is stripped by copying a string onto itself.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void strip_dashes(char *option) {
  size_t dashes = strspn(option, "-");
#ifdef FIXED
  memmove(option, option + dashes, strlen(option + dashes) + 1);
#else
  strcpy(option, option + dashes);  // BUG
#endif
}

int main(void) {
  char *option = strdup("--keep-going");
  strip_dashes(option);
  puts(option);
  free(option);
}
