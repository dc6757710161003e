// Counters from `malloc` are taken to start at zero.
#include <stdio.h>
#include <stdlib.h>

int main(void) {
#ifdef FIXED
  int *counts = calloc(26, sizeof *counts);
#else
  int *counts = malloc(26 * sizeof *counts);
#endif
  for (const char *letter = "mississippi"; *letter; letter++) {
    counts[*letter - 'a']++;  // BUG
  }
  for (int i = 0; i < 26; i++) {
    if (counts[i]) printf("%c: %d\n", 'a' + i, counts[i]);  // BUG
  }
  free(counts);
}
