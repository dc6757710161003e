// A function frees its argument on failure, and so does its caller.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int parse_port(char *address) {
  char *colon = strchr(address, ':');
  if (!colon) {
#ifndef FIXED
    free(address);
#endif
    return -1;
  }
  return atoi(colon + 1);
}

int main(void) {
  char *address = strdup("db.example.org");
  printf("port %d\n", parse_port(address));
  free(address);  // BUG
}
