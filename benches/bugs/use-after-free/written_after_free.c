// A reply is freed before it is sent.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(void) {
  char *reply = strdup("200 OK\n");
  size_t length = strlen(reply);
#ifndef FIXED
  free(reply);
#endif
  ssize_t sent = write(STDOUT_FILENO, reply, length);  // BUG
#ifdef FIXED
  free(reply);
#endif
  return sent == 0;
}
