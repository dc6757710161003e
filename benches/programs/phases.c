// Runs phases of different sizes and numbers of threads for the given seconds. After each cycle of them, with
// nothing live, it prints resident KiB, mapped KiB and mappings; likewise at the start, and after malloc_trim at the end.
#include <malloc.h>
#include <pthread.h>

#include "bench.h"

enum { KIB = 1 << 10, MIB = 1 << 20, MOST_THREADS = 48, STACK = 256 * KIB };

struct phase {
  size_t least, most, live_bytes;
  int threads;
};

static const struct phase PHASES[] = {
    {16, 256, 32 * MIB, 1},          {64 * KIB, MIB, 256 * MIB, 4},     {256, 4 * KIB, 192 * MIB, 16},
    {4 * MIB, 24 * MIB, 256 * MIB, 2}, {16, 2 * KIB, 48 * MIB, MOST_THREADS}, {4 * KIB, 64 * KIB, 256 * MIB, 8},
};

struct worker {
  pthread_t thread;
  const struct phase *phase;
  uint64_t seed;
  void **blocks;
  size_t count;
};

static void *work(void *argument) {
  struct worker *self = argument;
  for (size_t step = 0; step < 3 * self->count; step++) {
    void **block = &self->blocks[step < self->count ? step : next_random(&self->seed) % self->count];
    size_t size = self->phase->least + next_random(&self->seed) % (self->phase->most - self->phase->least);
    if (step % 4 != 0) {
      free(*block);
      *block = NULL;
    }
    if (!(*block = realloc(*block, size))) broken("out of memory");
    memset(*block, 1, step % 3 == 0 ? size / 8 : size);
  }
  return NULL;
}

// What the threads leave is freed by this one.
static void run_phase(const struct phase *phase, uint64_t *seed) {
  struct worker workers[MOST_THREADS];
  size_t count = 2 * phase->live_bytes / (phase->least + phase->most) / phase->threads;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK);
  for (struct worker *each = workers; each < workers + phase->threads; each++) {
    *each = (struct worker){.phase = phase, .seed = next_random(seed), .count = count};
    each->blocks = memset(must_malloc(count * sizeof(void *)), 0, count * sizeof(void *));
    if (pthread_create(&each->thread, &attributes, work, each)) broken("cannot start a thread");
  }
  for (struct worker *each = workers; each < workers + phase->threads; each++) {
    pthread_join(each->thread, NULL);
    for (size_t i = 0; i < count; i++) free(each->blocks[i]);
    free(each->blocks);
  }
}

static void sample(void) {
  size_t mapped, resident, mappings = 0, page = sysconf(_SC_PAGESIZE) / KIB;
  FILE *sizes = fopen("/proc/self/statm", "r"), *maps = fopen("/proc/self/maps", "r");
  if (!sizes || !maps || fscanf(sizes, "%zu %zu", &mapped, &resident) != 2) broken("cannot read /proc");
  for (int byte; (byte = getc(maps)) != EOF;) mappings += byte == '\n';
  fclose(sizes);
  fclose(maps);
  printf("%zu %zu %zu\n", resident * page, mapped * page, mappings);
}

int main(int argc, char **argv) {
  if (argc != 2) broken("the one argument is a number of seconds");
  uint64_t seed = 1;
  sample();
  for (double end = seconds_now() + atof(argv[1]); seconds_now() < end; sample()) {
    size_t first = next_random(&seed);
    for (size_t i = 0; i < COUNT(PHASES); i++) run_phase(&PHASES[(first + i) % COUNT(PHASES)], &seed);
  }
  malloc_trim(0);
  sample();
}
