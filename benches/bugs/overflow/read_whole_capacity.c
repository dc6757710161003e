// A buffer that is partly full is offered to `read` with its whole capacity.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { CAPACITY = 1024 };

static size_t fill(int input, char *buffer, size_t used) {
#ifdef FIXED
  ssize_t got = read(input, buffer + used, CAPACITY - used);
#else
  ssize_t got = read(input, buffer + used, CAPACITY);  // BUG
#endif
  return got > 0 ? used + got : used;
}

int main(void) {
  int ends[2];
  if (pipe(ends) != 0) return 1;
  char *buffer = malloc(CAPACITY);
  size_t used = 0;
  for (int message = 0; message < 2; message++) {
    dprintf(ends[1], "%600d", message);
    used = fill(ends[0], buffer, used);
  }
  printf("%zu bytes\n", used);
  free(buffer);
}
