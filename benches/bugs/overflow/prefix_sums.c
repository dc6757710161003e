// The sums of n values need n + 1 places.
#include <stdio.h>
#include <stdlib.h>

static int *prefix_sums(const int *values, int count) {
#ifdef FIXED
  int *sums = malloc((count + 1) * sizeof *sums);
#else
  int *sums = malloc(count * sizeof *sums);
#endif
  sums[0] = 0;
  for (int i = 1; i <= count; i++) {
    sums[i] = sums[i - 1] + values[i - 1];  // BUG
  }
  return sums;
}

int main(void) {
  int rainfall[] = {3, 0, 12, 7, 0, 0, 21, 4, 9, 1};
  int *sums = prefix_sums(rainfall, 10);
  printf("%d mm in the first week\n", sums[7]);
  free(sums);
}
