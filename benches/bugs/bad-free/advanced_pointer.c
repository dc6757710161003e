// A pointer is moved past the leading spaces, and then freed.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_value(const char *field) {
  char *value = strdup(field);
#ifdef FIXED
  puts(value + strspn(value, " "));
#else
  value += strspn(value, " ");
  puts(value);
#endif
  free(value);  // BUG
}

int main(void) {
  print_value("keep-alive");
  print_value("  gzip, deflate");
}
