// The heap in which mistakes.c makes its mistakes, and the ways in which one can end.
#pragma once

#include <malloc.h>
#include <stdbool.h>

#include "bench.h"

// The exit status of a program that the allocator did not stop.
enum outcome {
  UNNOTICED = 0,
  DEFUSED = 10,   // a read saw nothing secret, or an address was not the expected one
  HARMLESS = 11,  // the mistake stood, but is known to have damaged nothing
  HARM = 12,      // other data was changed or seen, or two live blocks overlap
};

enum { KIB = 1024, MIB = 1024 * KIB, MAX_HELD = 1 << 18 };
enum { SECRET = 0x5a, JUNK = 'A' };

static size_t size;  // of every block in this run
static bool armed;   // false in a control run, which does everything but the mistake

static char *held[MAX_HELD];
static size_t held_count;

// Hides where a pointer came from, so that the compiler keeps the mistake.
static char *opaque(void *pointer) {
  __asm__ volatile("" : "+r"(pointer) : : "memory");
  return pointer;
}

static char *block_of(int byte) { return opaque(memset(must_malloc(size), byte, size)); }

static char *hold(char *block) {
  if (held_count == MAX_HELD) broken("too many blocks");
  return held[held_count++] = block;
}

// About as many blocks as fill `bytes`, and a few even where they are large.
static size_t blocks_in(size_t bytes) { return bytes / (size + 16) + 4; }

static void hold_secrets(size_t count) {
  while (count--) hold(block_of(SECRET));
}

static void release_down_to(size_t count) {
  while (held_count > count) free(held[--held_count]);
}

// A block with `each_side` live ones made before it and after it. It is not held.
static char *block_among(size_t each_side) {
  hold_secrets(each_side);
  char *block = block_of(1);
  hold_secrets(each_side);
  return block;
}

static char *live_block(void) { return block_among(4); }

// The pointer is kept in a global, as a program's stale pointer would be.
static char *volatile stale;

static char *freed_block(void) {
  stale = opaque(memset(live_block(), SECRET, size));
  free(stale);
  return stale;
}

static void scribble(char *start, int byte, size_t length) {
  volatile char *bytes = opaque(start);
  for (size_t i = 0; armed && i < length; i++) bytes[i] = byte;
}

// Reads the whole range, as a copy would, and says whether eight secret bytes lay in a row.
static bool shows_secret(char *start, size_t length) {
  volatile char *bytes = opaque(start);
  bool seen = false;
  for (size_t i = 0, run = 0; armed && i < length; i++) {
    run = bytes[i] == SECRET ? run + 1 : 0;
    seen |= run >= 8;
  }
  return seen;
}

static int by_address(const void *left, const void *right) {
  uintptr_t a = *(const uintptr_t *)left, b = *(const uintptr_t *)right;
  return (a > b) - (a < b);
}

static void exit_if_blocks_overlap(void) {
  static uintptr_t sorted[MAX_HELD];
  memcpy(sorted, held, held_count * sizeof *held);
  qsort(sorted, held_count, sizeof *sorted, by_address);
  for (size_t i = 1; i < held_count; i++) {
    if (sorted[i] - sorted[i - 1] < size) _exit(HARM);
  }
}

static void allocate_a_batch(void) {
  size_t before = held_count;
  size_t count = blocks_in(4 * MIB) < 2000 ? blocks_in(4 * MIB) : 2000;
  while (count--) hold(must_malloc(size));
  exit_if_blocks_overlap();
  release_down_to(before);
}

// Goes on using the heap for long enough to turn over a quarantine, so that an allocator
// which checks late gets its chance. Ends with `outcome` if none objects.
static enum outcome carry_on(enum outcome outcome) {
  allocate_a_batch();
  for (size_t i = blocks_in(MIB) + 200; i > 0; i--) free(must_malloc(size));
  allocate_a_batch();
  return outcome;
}
