/* `copies CASE FUNCTION SIZE EXCESS`: one of libc's copies, to or from a block of SIZE bytes, and EXCESS bytes too long. */
#include <dlfcn.h>

#include "testing.h"

enum { MEMCPY, MEMPCPY, MEMMOVE, STRNCPY, STPNCPY, STRCPY, STPCPY, STRCAT, STRNCAT, MEMSET, MEMCPY_CHK, STRCPY_CHK, LATE };

extern void *__memcpy_chk(void *, const void *, size_t, size_t);
extern char *__strcpy_chk(char *, const char *, size_t);

#define SIZE numbers[1]
#define LENGTH (numbers[1] + numbers[2])

/* Touches `length` bytes of each, where `from` is a string of that many with its end, and `to` an empty one. */
static void copy(void *to, const void *from, size_t length) {
    char *end = (char *)to + length;
    void *(*late)(void *, const void *, size_t) = (void *(*)(void *, const void *, size_t))dlsym(RTLD_DEFAULT, "memcpy");
    switch (numbers[0]) {
    case MEMCPY: CHECK(memcpy(to, from, length) == to); break;
    case MEMPCPY: CHECK(mempcpy(to, from, length) == end); break;
    case MEMMOVE: CHECK(memmove(to, from, length) == to); break;
    case STRNCPY: CHECK(strncpy(to, from, length) == to); break;
    case STPNCPY: CHECK(stpncpy(to, from, length) == end - 1); break;
    case STRCPY: CHECK(strcpy(to, from) == to); break;
    case STPCPY: CHECK(stpcpy(to, from) == end - 1); break;
    case STRCAT: CHECK(strcat(to, from) == to); break;
    case STRNCAT: CHECK(strncat(to, from, length) == to); break;
    case MEMSET: CHECK(memset(to, 'x', length) == to); break;
    case MEMCPY_CHK: CHECK(__memcpy_chk(to, from, length, SIZE_MAX) == to); break;
    case STRCPY_CHK: CHECK(__strcpy_chk(to, from, SIZE_MAX) == to); break;
    case LATE: CHECK(late(to, from, length) == to); break;
    }
}

static void *outside_string(size_t length) {
    return memset(map_memory(length, MAP_PRIVATE), 'x', length - 1);
}

static unsigned char *target;

static void tell_of_target(int signal_number) {
    (void)signal_number;
    say("untouched=%d", all_bytes_are(target, SIZE, 0));
}

static void into_block(void) {
    target = opaque(calloc(SIZE, 1));
    signal(SIGABRT, tell_of_target);
    copy(target, outside_string(LENGTH), LENGTH);
    CHECK(all_bytes_are(target, SIZE - 1, 'x'));
    release(target);
}

/* With any excess, the string has no end within its block. */
static void from_block(void) {
    unsigned char *block = allocate_filled(SIZE, 'x');
    block[SIZE - 1] = numbers[2] ? 'x' : 0;
    target = map_memory(LENGTH + 64, MAP_PRIVATE);
    signal(SIGABRT, tell_of_target);
    copy(target, block, LENGTH);
}

static void into_freed(void) {
    unsigned char *block = allocate(SIZE);
    release(block);
    copy(block, outside_string(SIZE), SIZE);
}

static void from_freed(void) {
    unsigned char *block = allocate(SIZE);
    release(block);
    copy(map_memory(SIZE, MAP_PRIVATE), block, SIZE);
}

static void edges(void) {
    char local[64] = "on the stack", other[64];
    unsigned char *block = allocate_filled(8, 'x'), *freed = allocate(8);
    release(freed);
    memcpy(other, local, sizeof local);
    memcpy(block + 8, freed, opaque_size(0));
    memset(freed, 0, opaque_size(0));
    /* A bounded copy need not find an end, nor read as far as its bound. */
    strncpy(other, (char *)block, 8);
    block[7] = 0;
    strncpy(other, (char *)block, opaque_size(64));
    other[0] = 0;
    strncat(other, (char *)block, opaque_size(60));
    memmove(block + 1, block, 7);
    memset(block, 0, malloc_usable_size(block));
    memset(realloc(block, 12), 0, 12);
}

/* libc's own check of a size that the compiler knew must stay. */
static void fortified(void) {
    char local[8];
    __memcpy_chk(opaque(local), allocate(16), 16, opaque_size(8));
}

MAIN(CASE(into_block), CASE(from_block), CASE(into_freed), CASE(from_freed), CASE(edges), CASE(fortified))
