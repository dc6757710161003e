// `strncpy` leaves no terminator when the source is long.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHORT_HASH = 7 };

static char *abbreviate(const char *hash) {
#ifdef FIXED
  char *prefix = calloc(SHORT_HASH + 1, 1);
#else
  char *prefix = calloc(SHORT_HASH, 1);
#endif
  strncpy(prefix, hash, SHORT_HASH);
  return prefix;
}

int main(void) {
  char *prefix = abbreviate("9fceb02d0ae598e95dc970b74767f19372d61af8");
  printf("commit %s on main\n", prefix);  // BUG
  free(prefix);
}
