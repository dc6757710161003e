// How an allocator scales. Prints its figures as one JSON object.
// Usage: scaling threads THREADS PAIRS_EACH | scaling live BLOCKS PAIRS
#include <pthread.h>

#include "bench.h"

enum { MAX_THREADS = 1024, LIVE_PER_THREAD = 1000 };

static long pairs;

static void *churn_alone(void *seed) {
  uint64_t state = (uintptr_t)seed;
  char *slots[LIVE_PER_THREAD] = {0};
  for (long i = 0; i < pairs; i++) {
    char **slot = &slots[next_random(&state) % LIVE_PER_THREAD];
    free(*slot);
    *slot = must_malloc(skewed_size(&state, 6));
    **slot = 1;
  }
  for (int i = 0; i < LIVE_PER_THREAD; i++) free(slots[i]);
  return NULL;
}

// Even one worker gets a thread, so that no allocator takes a single-threaded shortcut.
static void threads(long count) {
  pthread_t workers[MAX_THREADS];
  if (count > MAX_THREADS) broken("too many threads");
  double start = seconds_now();
  for (long i = 0; i < count; i++) {
    if (pthread_create(&workers[i], NULL, churn_alone, (void *)i)) broken("cannot start a thread");
  }
  for (long i = 0; i < count; i++) pthread_join(workers[i], NULL);
  printf("{\"seconds\": %f}\n", seconds_now() - start);
}

static double resident_bytes(void) {
  long pages;
  FILE *statm = fopen("/proc/self/statm", "r");
  if (!statm || fscanf(statm, "%*s %ld", &pages) != 1) broken("cannot read /proc/self/statm");
  fclose(statm);
  return (double)pages * sysconf(_SC_PAGESIZE);
}

// A slot's size depends on its index alone, so the live bytes stay the same under churn.
static size_t size_at(uint64_t index) { return 16 + next_random(&index) % 113; }

static void *filled(size_t size) { return memset(must_malloc(size), 1, size); }

static void live(long count) {
  void **slots = filled(count * sizeof *slots);
  double live_bytes = 0;
  double resident_before = resident_bytes();

  double start = seconds_now();
  for (long i = 0; i < count; i++) {
    slots[i] = filled(size_at(i));
    live_bytes += size_at(i);
  }
  double grown = seconds_now();

  uint64_t state = 1;
  for (long i = 0; i < pairs; i++) {
    long index = next_random(&state) % count;
    free(slots[index]);
    slots[index] = filled(size_at(index));
  }
  double churned = seconds_now();
  double resident = resident_bytes() - resident_before;

  for (long i = 0; i < count; i++) free(slots[i]);
  double freed = seconds_now();
  printf("{\"malloc\": %f, \"replace\": %f, \"free\": %f, \"memory\": %f}\n",
         (grown - start) * 1e9 / count, (churned - grown) * 1e9 / pairs,
         (freed - churned) * 1e9 / count, resident / live_bytes);
}

int main(int argc, char **argv) {
  if (argc != 4) broken("usage: scaling threads|live COUNT PAIRS");
  pairs = atol(argv[3]);
  if (strcmp(argv[1], "threads") == 0) {
    threads(atol(argv[2]));
  } else {
    live(atol(argv[2]));
  }
}
