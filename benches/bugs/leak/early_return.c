// A return on bad input skips the `free`.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int print_setting(const char *line) {
  char *key = strdup(line);  // BUG
  char *equals = strchr(key, '=');
  if (!equals) {
#ifdef FIXED
    free(key);
#endif
    return -1;
  }
  *equals = '\0';
  printf("%s is %s\n", key, equals + 1);
  free(key);
  return 0;
}

int main(void) {
  const char *lines[] = {"user=ada", "verbose", "shell=/bin/sh"};
  for (int i = 0; i < 3; i++) {
    if (print_setting(lines[i]) != 0) printf("line %d is bad\n", i + 1);
  }
}
