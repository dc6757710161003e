// The -1 that means "not found" is used as an index.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const NAMES[] = {"width", "height", "depth", "margin", "border"};
enum { SETTINGS = sizeof NAMES / sizeof *NAMES };

static int index_of(const char *name) {
  for (int i = 0; i < SETTINGS; i++) {
    if (strcmp(NAMES[i], name) == 0) return i;
  }
  return -1;
}

static void set(int *settings, const char *name, int value) {
  int index = index_of(name);
#ifdef FIXED
  if (index < 0) return;
#endif
  settings[index] = value;  // BUG
}

int main(void) {
  int *settings = calloc(SETTINGS, sizeof *settings);
  set(settings, "width", 640);
  set(settings, "hieght", 480);
  for (int i = 0; i < SETTINGS; i++) printf("%s = %d\n", NAMES[i], settings[i]);
  free(settings);
}
