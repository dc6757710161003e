// The length of a path leaves out the slash and the suffix.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *config_path(const char *folder, const char *name) {
#ifdef FIXED
  char *path = malloc(strlen(folder) + strlen(name) + sizeof "/.conf");
#else
  char *path = malloc(strlen(folder) + strlen(name) + 1);
#endif
  sprintf(path, "%s/%s.conf", folder, name);  // BUG
  return path;
}

int main(void) {
  char *path = config_path("/etc/printers", "office");
  puts(path);
  free(path);
}
