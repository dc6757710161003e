// A loop takes one element too many, of an array that many other blocks have followed.
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int count = 5, total = 0, *scores = calloc(count, sizeof *scores);
  char *names[8];
  for (int i = 0; i < 8; i++) names[i] = malloc(20);
#ifdef FIXED
  for (int i = 0; i < count; i++) {
#else
  for (int i = 0; i <= count; i++) {
#endif
    total += scores[i];  // BUG
  }
  printf("%d in all\n", total);
  for (int i = 0; i < 8; i++) free(names[i]);
  free(scores);
}
