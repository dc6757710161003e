// A copy of a string has no room for its terminator.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *duplicate(const char *text) {
#ifdef FIXED
  char *copy = malloc(strlen(text) + 1);
#else
  char *copy = malloc(strlen(text));
#endif
  strcpy(copy, text);  // BUG
  return copy;
}

int main(void) {
  char *name = duplicate("Grace Hopper");
  printf("hello, %s\n", name);
  free(name);
}
