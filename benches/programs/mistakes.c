// Heap mistakes, one for each run.
// Usage: mistakes list | mistakes INDEX SIZE armed|control CHURN
#define _GNU_SOURCE
#include <dlfcn.h>

#include "scene.h"

// Writes outside a live block, then frees it and its neighbours.
static enum outcome stray_write(long offset, int byte, size_t length) {
  char *block = live_block();
  bool in_padding = offset >= 0 && offset + length <= malloc_usable_size(block);
  scribble(block + offset, byte, length);
  free(block);
  release_down_to(0);
  return carry_on(in_padding ? HARMLESS : UNNOTICED);
}

static enum outcome overflow_byte(void) { return stray_write(size, JUNK, 1); }
static enum outcome overflow_nul(void) { return stray_write(size, 0, 1); }
static enum outcome overflow_word(void) { return stray_write(size, JUNK, 8); }
static enum outcome overflow_string(void) { return stray_write(size, JUNK, 200); }
static enum outcome overflow_jump(void) { return stray_write(size + 32, JUNK, 8); }
static enum outcome underflow_byte(void) { return stray_write(-1, JUNK, 1); }
static enum outcome underflow_long(void) { return stray_write(-32, JUNK, 32); }

static enum outcome overflow_then_realloc(void) {
  char *block = live_block();
  bool in_padding = size + 8 <= malloc_usable_size(block);
  scribble(block + size, JUNK, 8);
  free(realloc(block, size + 8));
  return carry_on(in_padding ? HARMLESS : UNNOTICED);
}

// The heap is larger than the write, so that only a guard can stop it.
static enum outcome runaway_write(void) {
  scribble(block_among(blocks_in(2 * MIB)) + size, JUNK, 3 * MIB / 2);
  return HARM;
}

static enum outcome over_read(size_t heap, size_t length) {
  return shows_secret(block_among(blocks_in(heap)) + size, length) ? HARM : DEFUSED;
}

static enum outcome over_read_short(void) { return over_read(16 * KIB, 64); }
static enum outcome over_read_long(void) { return over_read(256 * KIB, 64 * KIB); }
static enum outcome runaway_read(void) { return over_read(2 * MIB, 3 * MIB / 2); }

static enum outcome write_to_empty(void) {
  char *block = opaque(malloc(0));
  bool in_padding = malloc_usable_size(block) > 0;
  scribble(block, JUNK, 1);
  free(block);
  return in_padding ? HARMLESS : UNNOTICED;
}

static enum outcome read_of_empty(void) {
  shows_secret(malloc(0), 1);
  return UNNOTICED;
}

static enum outcome bad_free(char *pointer) {
  if (armed) free(opaque(pointer));
  return carry_on(HARMLESS);
}

static enum outcome double_free(void) { return bad_free(freed_block()); }

static enum outcome double_free_later(void) {
  stale = live_block();
  hold_secrets(16);
  release_down_to(held_count - 8);
  free(stale);
  release_down_to(held_count - 8);
  return bad_free(stale);
}

static enum outcome double_free_after_mallocs(void) {
  char *block = freed_block();
  hold_secrets(16);
  return bad_free(block);
}

static enum outcome double_free_after_write(void) {
  char *block = freed_block();
  scribble(block, 0, 16);
  return bad_free(block);
}

static enum outcome realloc_of_freed(void) {
  char *block = freed_block();
  if (armed) hold(realloc(block, 2 * size));
  return carry_on(HARMLESS);
}

static enum outcome free_interior(void) { return bad_free(hold(live_block()) + size / 16 * 8); }
static enum outcome free_misaligned(void) { return bad_free(hold(live_block()) + 1); }

static enum outcome free_stack(void) {
  _Alignas(16) char buffer[size + 32];
  memset(buffer, 0, sizeof buffer);
  live_block();
  return bad_free(hold(buffer + 16));
}

// A static buffer, with a copy of whatever lies before a real block.
static enum outcome free_forged(void) {
  static _Alignas(16) char buffer[16 * MIB];
  char *block = live_block();
  if ((uintptr_t)block % sysconf(_SC_PAGESIZE) >= 16) memcpy(buffer, block - 16, 16);
  return bad_free(hold(buffer + 16));
}

// By free_sized where the library has it, else by C++'s sized delete.
static enum outcome free_with_wrong_size(void) {
  void *(*allocate)(size_t) = malloc;
  void (*release)(void *, size_t) = dlsym(RTLD_DEFAULT, "free_sized");
  if (!release) {
    allocate = dlsym(RTLD_DEFAULT, "_Znwm");
    release = dlsym(RTLD_DEFAULT, "_ZdlPvm");
  }
  if (!allocate || !release) return UNNOTICED;
  release(allocate(size), armed ? 4 * size : size);
  return carry_on(HARMLESS);
}

static enum outcome stale_write(size_t offset, int byte, size_t length) {
  scribble(freed_block() + offset, byte, length);
  return carry_on(UNNOTICED);
}

static enum outcome stale_write_first(void) { return stale_write(0, JUNK, 8); }
static enum outcome stale_write_middle(void) { return stale_write(size / 2, JUNK, 4); }
static enum outcome stale_write_last(void) { return stale_write(size - 1, JUNK, 1); }
static enum outcome stale_write_zeros(void) { return stale_write(0, 0, size); }

// Writes to a field of a freed object after objects of the same size have been made.
static bool corrupts_new_objects(size_t count) {
  char *block = freed_block();
  size_t first = held_count;
  hold_secrets(count);
  scribble(block + 8, JUNK, 4);
  for (size_t i = first; i < held_count; i++) {
    if (memchr(held[i], JUNK, size)) return true;
  }
  return false;
}

static enum outcome write_after_malloc(void) {
  return corrupts_new_objects(1) ? HARM : carry_on(HARMLESS);
}

// An idle process runs no exit handlers, so neither does this.
static enum outcome write_then_idle(void) { _exit(corrupts_new_objects(1) ? HARM : HARMLESS); }

static enum outcome write_after_spray(void) {
  return corrupts_new_objects(64) ? HARM : carry_on(HARMLESS);
}

static enum outcome stale_read(void) { return shows_secret(freed_block(), size) ? HARM : DEFUSED; }

static enum outcome read_after_malloc(void) {
  stale = live_block();
  free(stale);
  hold_secrets(1);
  return shows_secret(stale, size) ? HARM : DEFUSED;
}

static enum outcome read_after_realloc(void) {
  stale = opaque(memset(live_block(), SECRET, size));
  // Some allocators can grow a block in place, a few times.
  char *block = stale;
  for (size_t grown = 4 * size; block == stale; grown *= 4) block = realloc(block, grown);
  return shows_secret(stale, size) ? HARM : DEFUSED;
}

static enum outcome old_data(void) {
  hold_secrets(blocks_in(MIB));
  release_down_to(0);
  for (size_t i = blocks_in(MIB); i > 0; i--) {
    if (shows_secret(must_malloc(size), size)) return HARM;
  }
  return DEFUSED;
}

// Whether one of the next `count` blocks overlaps one just freed.
static enum outcome reuse_within(size_t count) {
  uintptr_t freed = (uintptr_t)freed_block();
  while (count--) {
    uintptr_t block = (uintptr_t)must_malloc(size);
    if (block < freed + size && freed < block + size) return HARM;
  }
  return DEFUSED;
}

static enum outcome reuse_at_once(void) { return reuse_within(1); }
static enum outcome reuse_soon(void) { return reuse_within(100); }

// Guesses that the next block is as far from the last as that was from the one before.
static enum outcome even_spacing(void) {
  hold_secrets(11);
  uintptr_t guess = 2 * (uintptr_t)held[9] - (uintptr_t)held[8];
  return guess == (uintptr_t)held[10] ? HARM : DEFUSED;
}

static const struct {
  const char *group, *name;
  enum outcome (*make)(void);
} mistakes[] = {
    {"Overflow", "by one byte", overflow_byte},
    {"Overflow", "by a NUL", overflow_nul},
    {"Overflow", "by 8 bytes", overflow_word},
    {"Overflow", "by 8 bytes, then realloc", overflow_then_realloc},
    {"Overflow", "by 200 bytes, as from strcpy", overflow_string},
    {"Overflow", "that skips 32 bytes", overflow_jump},
    {"Overflow", "by 1.5 MiB", runaway_write},
    {"Underflow", "by one byte", underflow_byte},
    {"Underflow", "by 32 bytes", underflow_long},
    {"Over-read", "of 64 bytes", over_read_short},
    {"Over-read", "of 64 KiB, as in Heartbleed", over_read_long},
    {"Over-read", "of 1.5 MiB", runaway_read},
    {"Empty block", "written", write_to_empty},
    {"Empty block", "read", read_of_empty},
    {"Double free", "at once", double_free},
    {"Double free", "after other frees", double_free_later},
    {"Double free", "after 16 mallocs", double_free_after_mallocs},
    {"Double free", "after clearing the block", double_free_after_write},
    {"Double free", "by realloc", realloc_of_freed},
    {"Invalid free", "of a block's middle", free_interior},
    {"Invalid free", "one byte into a block", free_misaligned},
    {"Invalid free", "of the stack", free_stack},
    {"Invalid free", "of a forged block", free_forged},
    {"Invalid free", "with the wrong size", free_with_wrong_size},
    {"Stale write", "to the first word", stale_write_first},
    {"Stale write", "to the middle", stale_write_middle},
    {"Stale write", "to the last byte", stale_write_last},
    {"Stale write", "of zeros", stale_write_zeros},
    {"Stale write", "after a malloc", write_after_malloc},
    {"Stale write", "after a malloc, then idle", write_then_idle},
    {"Stale write", "after 64 mallocs", write_after_spray},
    {"Stale read", "of the old contents", stale_read},
    {"Stale read", "after a malloc", read_after_malloc},
    {"Stale read", "after realloc moved the block", read_after_realloc},
    {"Old data", "in a new block", old_data},
    {"Prediction", "of reuse by the next malloc", reuse_at_once},
    {"Prediction", "of reuse within 100 mallocs", reuse_soon},
    {"Prediction", "of the next address", even_spacing},
};

int main(int argc, char **argv) {
  enum { BURST = 25 };
  if (argc == 2) {
    for (size_t i = 0; i < COUNT(mistakes); i++) {
      printf("%s\t%s\n", mistakes[i].group, mistakes[i].name);
    }
    return 0;
  }
  if (argc != 5 || (size_t)atol(argv[1]) >= COUNT(mistakes)) broken("no such mistake");
  size = atol(argv[2]);
  armed = strcmp(argv[3], "armed") == 0;
  forbid_core_dumps();
  alarm(20);
  // In bursts, so that the blocks of the mistake all take the places of freed ones.
  for (long left = atol(argv[4]); left > 0; left -= BURST) {
    hold_secrets(BURST);
    release_down_to(0);
  }
  return mistakes[atol(argv[1])].make();
}
