// The result of `strchr` is null when there is no such character.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void strip_comment(char *line) {
  char *hash = strchr(line, '#');
#ifdef FIXED
  if (!hash) return;
#endif
  *hash = '\0';  // BUG
}

int main(void) {
  const char *lines[] = {"timeout 30 # seconds", "retries 5"};
  for (int i = 0; i < 2; i++) {
    char *line = strdup(lines[i]);
    strip_comment(line);
    puts(line);
    free(line);
  }
}
