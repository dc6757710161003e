// Calls malloc and free a given number of times, for counting instructions.
// Usage: pairs PAIRS BATCH [empty]
//
// BATCH blocks are allocated, then freed. With `empty` the same loop calls functions that do
// nothing, which gives the cost of the loop itself.
#include "bench.h"

enum { SIZE = 48, MAX_BATCH = 10000 };

static void *no_malloc(size_t size) { return (void *)size; }
static void no_free(void *block) { (void)block; }

int main(int argc, char **argv) {
  static void *blocks[MAX_BATCH];
  if (argc < 3) broken("usage: pairs PAIRS BATCH [empty]");
  long pairs = atol(argv[1]);
  long batch = atol(argv[2]);
  if (batch < 1 || batch > MAX_BATCH) broken("BATCH is out of range");
  void *(*volatile allocate)(size_t) = argc > 3 ? no_malloc : malloc;
  void (*volatile release)(void *) = argc > 3 ? no_free : free;

  for (long done = 0; done < pairs; done += batch) {
    for (long i = 0; i < batch; i++) {
      blocks[i] = allocate(SIZE);
      if (!blocks[i]) broken("out of memory");
    }
    for (long i = 0; i < batch; i++) release(blocks[i]);
  }
}
