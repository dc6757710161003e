// Allocation patterns with next to no other work. Usage: patterns NAME
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "bench.h"

static void *filled(size_t size) { return memset(malloc(size), 1, size); }

static void pair(void) {
  for (long i = 0; i < 40000000; i++) {
    volatile char *block = malloc(48);
    *block = 1;
    free((void *)block);
  }
}

// Replaces one of `live` blocks, picked at random, in each round.
static void replace(int live, long rounds, int doublings, uint64_t seed) {
  void **slots = calloc(live, sizeof *slots);
  for (long i = 0; i < rounds; i++) {
    void **slot = &slots[next_random(&seed) % live];
    free(*slot);
    *slot = filled(skewed_size(&seed, doublings));
  }
  for (int i = 0; i < live; i++) free(slots[i]);
  free(slots);
}

static void *replace_small(void *seed) {
  replace(20000, 8000000, 6, (uintptr_t)seed);
  return NULL;
}

static void churn(void) { replace_small((void *)1); }

static void churn2(void) {
  pthread_t other;
  pthread_create(&other, NULL, replace_small, (void *)1);
  replace_small((void *)2);
  pthread_join(other, NULL);
}

static void medium(void) { replace(20000, 1500000, 12, 1); }

enum { BATCH = 256, BATCHES = 30000, RING = 64 };
static void **ring[RING];
static atomic_long made, eaten;

static void *consume(void *unused) {
  for (long i = 0; i < BATCHES; i++) {
    while (made == i) sched_yield();
    for (int j = 0; j < BATCH; j++) free(ring[i % RING][j]);
    free(ring[i % RING]);
    eaten = i + 1;
  }
  return unused;
}

// One thread allocates and another frees.
static void handoff(void) {
  uint64_t seed = 1;
  pthread_t consumer;
  pthread_create(&consumer, NULL, consume, NULL);
  for (long i = 0; i < BATCHES; i++) {
    while (i - eaten == RING) sched_yield();
    ring[i % RING] = malloc(BATCH * sizeof(void *));
    for (int j = 0; j < BATCH; j++) ring[i % RING][j] = filled(skewed_size(&seed, 4));
    made = i + 1;
  }
  pthread_join(consumer, NULL);
}

struct node {
  struct node *left, *right;
  long key;
};

static struct node *grow(int depth) {
  struct node *node = malloc(sizeof *node);
  struct node *left = depth ? grow(depth - 1) : NULL;
  struct node *right = depth ? grow(depth - 1) : NULL;
  *node = (struct node){left, right, depth};
  return node;
}

static long sum(struct node *node) {
  return node ? node->key + sum(node->left) + sum(node->right) : 0;
}

static void fell(struct node *node) {
  if (!node) return;
  fell(node->left);
  fell(node->right);
  free(node);
}

static long checksum;

static void tree(void) {
  for (int i = 0; i < 5; i++) {
    struct node *root = grow(20);
    checksum += sum(root) + sum(root);
    fell(root);
  }
}

// Buffers that grow by realloc, 40 bytes at a time.
static void append(void) {
  for (int i = 0; i < 40000; i++) {
    char *buffer = NULL;
    size_t end = i % 2000 ? 16000 : 400000;
    for (size_t length = 0; length < end; length += 40) {
      buffer = realloc(buffer, length + 40);
      memset(buffer + length, 1, 40);
    }
    free(buffer);
  }
}

// Replaces random ones of `live` filled blocks, which is 32 at most.
static void replace_large(size_t live, int rounds, size_t least, size_t spread) {
  uint64_t seed = 1;
  void *slots[32] = {0};
  for (int i = 0; i < rounds; i++) {
    void **slot = &slots[next_random(&seed) % live];
    free(*slot);
    *slot = filled(least + next_random(&seed) % spread);
  }
}

static void buffers(void) { replace_large(32, 15000, 70000, 1000000); }
static void arrays(void) { replace_large(16, 500, 4 << 20, 20 << 20); }

static void *replace_briefly(void *seed) {
  replace(100, 500, 6, (uintptr_t)seed);
  return NULL;
}

static void threads(void) {
  for (uintptr_t i = 0; i < 2500; i++) {
    pthread_t first, second;
    pthread_create(&first, NULL, replace_briefly, (void *)i);
    pthread_create(&second, NULL, replace_briefly, (void *)~i);
    pthread_join(first, NULL);
    pthread_join(second, NULL);
  }
}

static const struct pattern patterns[] = {
    {"pair", pair},     {"churn", churn},     {"churn2", churn2},
    {"medium", medium}, {"handoff", handoff}, {"tree", tree},
    {"append", append}, {"buffers", buffers}, {"arrays", arrays},
    {"threads", threads},
};

int main(int argc, char **argv) {
  run_named(patterns, COUNT(patterns), argc == 2 ? argv[1] : "");
  printf("%ld\n", checksum);
}
