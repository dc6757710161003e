// What the measuring programs share. Nothing here allocates behind the caller's back.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

// The exit status of a program that could not do its measurement.
enum { BROKEN = 99 };

static inline _Noreturn void broken(const char *why) {
  fprintf(stderr, "%s\n", why);
  _exit(BROKEN);
}

static inline void *must_malloc(size_t size) {
  void *block = malloc(size);
  if (!block) broken("out of memory");
  return block;
}

// Knuth's MMIX generator: the same sequence under every allocator.
static inline uint32_t next_random(uint64_t *state) {
  *state = *state * 6364136223846793005ull + 1442695040888963407ull;
  return *state >> 33;
}

// A size from 8 bytes to about 8 << doublings, more often small than large.
static inline size_t skewed_size(uint64_t *state, int doublings) {
  uint32_t draw = next_random(state);
  uint32_t range = 16u << next_random(state) % doublings;
  return 8 + draw % range;
}

static inline double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

struct pattern {
  const char *name;
  void (*run)(void);
};

static inline void run_named(const struct pattern *patterns, size_t count, const char *name) {
  size_t i = 0;
  while (i < count && strcmp(name, patterns[i].name) != 0) i++;
  if (i == count) broken("the one argument is the name of a pattern");
  patterns[i].run();
}

// For programs that are meant to be killed, thousands of times over.
static inline void forbid_core_dumps(void) {
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  prctl(PR_SET_DUMPABLE, 0);
}
