// The last element is compared with the one after it.
#include <stdio.h>
#include <stdlib.h>

static int count_rises(const float *prices, int days) {
  int rises = 0;
#ifdef FIXED
  for (int day = 0; day + 1 < days; day++) {
#else
  for (int day = 0; day < days; day++) {
#endif
    rises += prices[day + 1] > prices[day];  // BUG
  }
  return rises;
}

int main(void) {
  int days = 30;
  float *prices = malloc(days * sizeof *prices);
  for (int day = 0; day < days; day++) prices[day] = 100 + day * 7 % 11;
  printf("%d rises\n", count_rises(prices, days));
  free(prices);
}
