// Keeps twenty filled buffers of 5 to 25 MiB, and replaces them at random.
#include "bench.h"

enum { LIVE = 20, ROUNDS = 80, MIB = 1 << 20 };

int main(void) {
  unsigned char *buffers[LIVE] = {0};
  size_t sizes[LIVE] = {0};
  uint64_t seed = 1;
  long checksum = 0;
  for (int round = 0; round < LIVE + ROUNDS; round++) {
    int i = round < LIVE ? round : (int)(next_random(&seed) % LIVE);
    if (buffers[i]) checksum += buffers[i][0] + buffers[i][sizes[i] - 1];
    free(buffers[i]);
    sizes[i] = 5 * MIB + next_random(&seed) % (20 * MIB);
    buffers[i] = memset(must_malloc(sizes[i]), round, sizes[i]);
  }
  for (int i = 0; i < LIVE; i++) free(buffers[i]);
  printf("%ld\n", checksum);
}
