// The kinds of work that servers and runtimes give an allocator. Usage: threaded NAME
//
// Each block holds a number, which is added to the checksum when the block is freed. Every block is
// freed once, so the sum is the same however the threads are scheduled.
#include <pthread.h>
#include <stdatomic.h>

#include "bench.h"

enum { THREADS = 4 };

static atomic_ulong checksum;

// What one thread works with. Each has cache lines of its own.
struct worker {
  _Alignas(128) uint64_t seed;
  uint64_t sum;
  void **table;
  int index;
};

static struct worker workers[THREADS];

// A filled block of at least 8 bytes.
static void *make(struct worker *self, size_t size) {
  return memcpy(memset(must_malloc(size), 1, size), &self->seed, sizeof self->seed);
}

static void retire(struct worker *self, void *block) {
  if (block) self->sum += *(uint64_t *)block;
  free(block);
}

static size_t size_between(struct worker *self, size_t least, size_t most) {
  return least + next_random(&self->seed) % (most - least + 1);
}

// Runs `work` in THREADS new threads, `rounds` times over. Each worker's table of `slots` blocks
// passes from thread to thread, and the main thread frees what is left in it.
static void in_rounds(int rounds, int slots, void *(*work)(void *)) {
  for (int i = 0; i < THREADS; i++) {
    workers[i] = (struct worker){.seed = i + 1, .table = calloc(slots, sizeof(void *)), .index = i};
    if (!workers[i].table) broken("out of memory");
  }
  for (int round = 0; round < rounds; round++) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
      if (pthread_create(&threads[i], NULL, work, &workers[i])) broken("cannot start a thread");
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  }
  for (struct worker *each = workers; each < workers + THREADS; each++) {
    for (int i = 0; i < slots; i++) retire(each, each->table[i]);
    free(each->table);
    checksum += each->sum;
  }
}

static void replace(struct worker *self, int slots, int times, size_t most) {
  for (int i = 0; i < times; i++) {
    void **slot = &self->table[next_random(&self->seed) % slots];
    retire(self, *slot);
    *slot = make(self, size_between(self, 8, most));
  }
}

enum { RELAY_SLOTS = 5000 };

static void *relay_leg(void *self) {
  replace(self, RELAY_SLOTS, 50000, 1000);
  return NULL;
}

// Threads replace random blocks of 8 to 1,000 bytes in a table, then end and pass it to new ones.
static void relay(void) { in_rounds(18, RELAY_SLOTS, relay_leg); }

enum { OWN_SLOTS = 2000 };
static _Atomic(void *) survivors[8000];

static void *leave_survivors(void *argument) {
  struct worker *self = argument;
  for (int i = 0; i < 20000; i++) {
    void **slot = &self->table[next_random(&self->seed) % OWN_SLOTS];
    if (next_random(&self->seed) % 8 == 0) {
      *slot = atomic_exchange(&survivors[next_random(&self->seed) % COUNT(survivors)], *slot);
    }
    retire(self, *slot);
    *slot = make(self, skewed_size(&self->seed, next_random(&self->seed) % 100 ? 6 : 12));
  }
  for (int i = 0; i < OWN_SLOTS; i++) {
    retire(self, self->table[i]);
    self->table[i] = NULL;
  }
  return NULL;
}

// Rounds of new threads with mixed sizes. One block in eight is left for another thread to free.
static void outlive(void) {
  in_rounds(70, OWN_SLOTS, leave_survivors);
  struct worker last = {0};
  for (size_t i = 0; i < COUNT(survivors); i++) retire(&last, survivors[i]);
  checksum += last.sum;
}

enum { BATCH = 4096, BATCHES_EACH = 700, MOST_WAITING = 16 };

static struct {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  void **batches[MOST_WAITING];
  long added, taken;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void produce(struct worker *self) {
  void **batch = must_malloc(BATCH * sizeof *batch);
  for (int i = 0; i < BATCH; i++) batch[i] = make(self, skewed_size(&self->seed, 4));
  pthread_mutex_lock(&queue.lock);
  while (queue.added - queue.taken == MOST_WAITING) pthread_cond_wait(&queue.changed, &queue.lock);
  queue.batches[queue.added++ % MOST_WAITING] = batch;
  pthread_cond_broadcast(&queue.changed);
  pthread_mutex_unlock(&queue.lock);
}

static void consume(struct worker *self) {
  pthread_mutex_lock(&queue.lock);
  while (queue.added == queue.taken) pthread_cond_wait(&queue.changed, &queue.lock);
  void **batch = queue.batches[queue.taken++ % MOST_WAITING];
  pthread_cond_broadcast(&queue.changed);
  pthread_mutex_unlock(&queue.lock);
  for (int i = 0; i < BATCH; i++) retire(self, batch[i]);
  free(batch);
}

static void *produce_or_consume(void *argument) {
  struct worker *self = argument;
  for (int i = 0; i < BATCHES_EACH; i++) (self->index % 2 ? consume : produce)(self);
  return NULL;
}

// Half of the threads only allocate and the others only free, in big batches.
static void batches(void) { in_rounds(1, 1, produce_or_consume); }

enum { SPREAD_SLOTS = 1000 };

static void *replace_widely(void *self) {
  replace(self, SPREAD_SLOTS, 320000, 16384);
  return NULL;
}

// Threads that share nothing, with every size up to 16 KiB equally likely.
static void spread(void) { in_rounds(1, SPREAD_SLOTS, replace_widely); }

// An immutable integer, so that each operation allocates its result.
struct number {
  uint32_t length, limbs[];
};

// Computes x * factor + addend, and frees x.
static struct number *multiply_add(struct number *x, uint32_t factor, uint32_t addend) {
  struct number *result = must_malloc(sizeof *x + (x->length + 1) * sizeof *x->limbs);
  uint64_t carry = addend;
  for (uint32_t i = 0; i < x->length; i++) {
    carry += (uint64_t)x->limbs[i] * factor;
    result->limbs[i] = carry;
    carry >>= 32;
  }
  result->limbs[x->length] = carry;
  result->length = x->length + (carry != 0);
  free(x);
  return result;
}

// Arithmetic on short-lived blocks of 4 to 36 bytes, in one thread: polynomials by Horner's rule.
static void bignum(void) {
  uint64_t seed = 1, sum = 0;
  for (int i = 0; i < 1200000; i++) {
    struct number *value = must_malloc(sizeof *value);
    value->length = 0;
    uint32_t point = next_random(&seed) % 50000;
    for (int term = 0; term < 14; term++) value = multiply_add(value, point, next_random(&seed));
    for (uint32_t limb = 0; limb < value->length; limb++) sum += value->limbs[limb];
    free(value);
  }
  checksum += sum;
}

static const struct pattern patterns[] = {
    {"relay", relay},   {"outlive", outlive}, {"batches", batches},
    {"spread", spread}, {"bignum", bignum},
};

int main(int argc, char **argv) {
  run_named(patterns, COUNT(patterns), argc == 2 ? argv[1] : "");
  printf("%lu\n", checksum);
}
