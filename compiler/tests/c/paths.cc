// Call paths that reach one call of malloc at one depth of the stack.
#include <setjmp.h>
#include <sys/resource.h>

#include <algorithm>

#include "plain.h"

enum { SIZE = 40, ROUNDS = 3000 };
using Maker = void *(*)();

static uint64_t last_path;

APART static void *xmalloc(size_t size) {
    last_path = path_now();
    return opaque(malloc(size));
}

// `side` makes two functions of each.
template <int side> APART void *wrapped() { return opaque(xmalloc(SIZE)); }
template <int side> APART void *tail_called() { return xmalloc(SIZE); }
template <int side> APART void *in_libc() { return opaque(strndup((char *)opaque("The quick brown fox jumps over the lazy dog"), SIZE - 1)); }
template <int side> APART void *in_plain_code() { return opaque(plain_malloc(SIZE)); }

APART static void *descend(long depth) { return opaque(depth == 0 ? xmalloc(SIZE) : descend(depth - 1)); }
template <int side> APART void *recursive() { return opaque(descend(unknown(8))); }

APART static void throw_from(long depth) {
    free(xmalloc(1));
    if (depth == 0) throw 1;
    throw_from(depth - 1);
    unknown(0);
}

static long turn;

template <int side> APART void *after_exception() {
    try {
        throw_from(turn++ % 5);
    } catch (int) {
    }
    return opaque(xmalloc(SIZE));
}

static jmp_buf place;

APART static void jump_from(long depth) {
    free(xmalloc(1));
    if (depth == 0) longjmp(place, 1);
    jump_from(depth - 1);
    unknown(0);
}

template <int side> APART void *after_longjmp() {
    if (setjmp(place) == 0) jump_from(turn++ % 5);
    return opaque(xmalloc(SIZE));
}

// Prints how many of one path's blocks lay where the other's had, and how often a path's word changed.
APART static void compare(Maker first, Maker second) {
    static uintptr_t blocks[2][ROUNDS];
    long shared = 0, changes = 0;
    // Bounds that the optimiser cannot see keep this one call.
    for (long side = 0; side < unknown(2); side++) {
        for (long round = 0; round < unknown(ROUNDS); round++) {
            uint64_t before = last_path;
            void *block = ((Maker)opaque((void *)(side ? second : first)))();
            changes += unknown(round) > 0 && last_path != before;
            blocks[side][round] = (uintptr_t)block << 8 >> 8;
            free(block);
        }
    }
    std::sort(blocks[0], blocks[0] + ROUNDS);
    for (uintptr_t block : blocks[1]) {
        uintptr_t *next = std::upper_bound(blocks[0], blocks[0] + ROUNDS, block - SIZE);
        shared += next != blocks[0] + ROUNDS && *next < block + SIZE;
    }
    long distinct = std::unique(blocks[0], blocks[0] + ROUNDS) - blocks[0];
    printf("shared=%ld changes=%ld distinct=%ld\n", shared, changes, distinct);
}

#define PAIR(name) {#name, [] { compare(name<0>, name<1>); }}

static void callback() {
    static uint64_t first;
    free(xmalloc(SIZE));
    if (first == 0) first = last_path;
    CHECK(last_path == first && first != 0);
}

static void called_back() { plain_repeat(callback, 100); }

// Each of a million leaves has a path of its own.
APART static void branch(long depth) {
    if (depth == 0) return free(xmalloc(SIZE));
    branch(depth - 1);
    branch(depth - 1);
    branch(depth - 1);
    branch(depth - 1);
    unknown(0);
}

static void many_paths() {
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    for (long round = 0; round < unknown(2); round++) branch(unknown(10));
    getrusage(RUSAGE_SELF, &after);
    printf("kib=%ld\n", after.ru_maxrss - before.ru_maxrss);
}

MAIN(PAIR(wrapped), PAIR(tail_called), PAIR(in_libc), PAIR(in_plain_code), PAIR(recursive), PAIR(after_exception),
     PAIR(after_longjmp), CASE(called_back), CASE(many_paths))
