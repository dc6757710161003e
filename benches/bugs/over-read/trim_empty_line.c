// Trimming a blank line walks off its start.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void trim_end(char *line) {
  char *end = line + strlen(line);
#ifdef FIXED
  while (end > line && isspace((unsigned char)end[-1])) end--;
#else
  while (isspace((unsigned char)end[-1])) end--;  // BUG
#endif
  *end = '\0';
}

int main(void) {
  const char *lines[] = {"[server]\n", "port = 8080  \n", "\n", "[client]\n"};
  for (int i = 0; i < 4; i++) {
    char *line = strdup(lines[i]);
    trim_end(line);
    printf("'%s'\n", line);
    free(line);
  }
}
