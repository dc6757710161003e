// Sweeps over a heap of linked nodes. Usage: sweep pause|cost HEAP_MIB
//
// pause: one thread dirties random pages at 50 MiB a second while another calls s2alloc_sweep.
//        Prints the longest that the first was kept from a write, in milliseconds.
// cost:  frees three times the heap's size, at least 1 GiB, leaving the sweeps to the allocator.
//        Prints the CPU time of all threads for each byte freed, in nanoseconds.
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "bench.h"

enum { MIB = 1 << 20, PAGE = 4096, DIRTY_PAGES_A_SECOND = 50 * MIB / PAGE, SWEEPS = 5, BATCH = 1024 };

int s2alloc_sweep(void) __attribute__((weak));

// A quarter of its words are pointers.
struct node {
  struct node *links[8];
  uint64_t data[24];
};

static struct node **nodes;
static size_t node_count;
static atomic_bool done;

static void build_heap(size_t bytes) {
  uint64_t state = 1;
  node_count = bytes / sizeof(struct node);
  nodes = must_malloc(node_count * sizeof *nodes);
  for (size_t i = 0; i < node_count; i++) {
    struct node *node = nodes[i] = must_malloc(sizeof *node);
    size_t reach = i < 1000 ? i + 1 : 1000;
    for (size_t j = 0; j < COUNT(node->links); j++) node->links[j] = nodes[i - next_random(&state) % reach];
    for (size_t j = 0; j < COUNT(node->data); j++) node->data[j] = next_random(&state);
  }
}

static void free_batch(void) {
  void *blocks[BATCH];
  for (size_t i = 0; i < BATCH; i++) blocks[i] = memset(must_malloc(sizeof(struct node)), 1, sizeof(struct node));
  for (size_t i = 0; i < BATCH; i++) free(blocks[i]);
  explicit_bzero(blocks, sizeof blocks);
}

static void *dirty(void *longest_gap) {
  double *longest = longest_gap, start = seconds_now(), last = start;
  uint64_t state = 2;
  for (size_t written = 0; !done; usleep(100)) {
    double now = seconds_now();
    for (; written < (now - start) * DIRTY_PAGES_A_SECOND; written++) {
      nodes[next_random(&state) % node_count]->data[0]++;
    }
    if (now - last > *longest) *longest = now - last;
    last = now;
  }
  return NULL;
}

static double longest_gap_ms(void) {
  double longest = 0;
  pthread_t thread;
  if (pthread_create(&thread, NULL, dirty, &longest) != 0) broken("cannot start a thread");
  for (int i = 0; i < SWEEPS; i++) {
    free_batch();
    if (!s2alloc_sweep || !s2alloc_sweep()) broken("a sweep did not complete");
  }
  done = true;
  pthread_join(thread, NULL);
  return 1e3 * longest;
}

static double nanoseconds_a_byte(size_t bytes) {
  clock_t start = clock();
  for (size_t freed = 0; freed < bytes; freed += BATCH * sizeof(struct node)) free_batch();
  return 1e9 * (clock() - start) / CLOCKS_PER_SEC / bytes;
}

int main(int argc, char **argv) {
  if (argc != 3) broken("usage: sweep pause|cost HEAP_MIB");
  size_t mib = strtoul(argv[2], NULL, 10), to_free = 3 * mib < 1024 ? 1024 : 3 * mib;
  build_heap(mib * MIB);
  printf("%f\n", strcmp(argv[1], "pause") == 0 ? longest_gap_ms() : nanoseconds_a_byte(to_free * MIB));
}
