// A walk of dependencies does not remember where it has been.
#include <stdio.h>
#include <stdlib.h>

struct package {
  const char *name;
  struct package *needs;
  int is_seen;
};

static void install(struct package *package) {  // BUG
  if (!package || package->is_seen) return;
#ifdef FIXED
  package->is_seen = 1;
#endif
  install(package->needs);  // BUG
  printf("installing %s\n", package->name);
}

int main(void) {
  struct package *packages = calloc(2, sizeof *packages);
  packages[0] = (struct package){"compiler", &packages[1], 0};
  packages[1] = (struct package){"libc", &packages[0], 0};
  install(packages);
  free(packages);
}
