// Words are joined in a buffer that was thought to be large enough.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *join(const char **words, int count) {
  size_t size = 64;
#ifdef FIXED
  for (int i = 0; i < count; i++) size += strlen(words[i]) + 2;
#endif
  char *line = calloc(size, 1);
  for (int i = 0; i < count; i++) {
    if (i) strcat(line, ", ");  // BUG
    strcat(line, words[i]);     // BUG
  }
  return line;
}

int main(void) {
  const char *columns[] = {"customer_id", "first_name",  "last_name",
                           "street",      "postal_code", "date_of_birth"};
  char *list = join(columns, 6);
  printf("SELECT %s FROM customers\n", list);
  free(list);
}
