// A worker process loses a line for each request, and ends by _exit.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static size_t handle(const char *request) {
  char *line = strdup(request);  // BUG
  size_t length = strlen(line);
#ifdef FIXED
  free(line);
#endif
  return length;
}

int main(void) {
  size_t handled = 0;
  for (int i = 0; i < 10; i++) handled += handle("GET /");
  _exit(handled == 0);
}
