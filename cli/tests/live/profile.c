// Processes for `s2alloc profile` to read. Each function that allocates is known to the tests by its name.
#include "subject.h"

#define SITE(name)                                            \
    __attribute__((noipa)) static void *name(size_t size) {   \
        return opaque(malloc(size));                          \
    }
SITE(first)
SITE(second)

__attribute__((noipa)) static void *resized(void *block, size_t size) {
    return opaque(realloc(block, size));
}

// Numbers: a size, and a count. Every other block is kept.
static void one_size(void) {
    for (size_t at = 0; at < numbers[1]; at++) {
        void *block = first(numbers[0]);
        if (at % 2) free(block);
    }
    pose();
}

// Numbers: two sizes that take turns, and a count. The second's blocks are kept.
static void periodic(void) {
    for (size_t at = 0; at < numbers[2]; at++) {
        free(first(numbers[0]));
        second(numbers[1]);
    }
    pose();
}

// Numbers: two sizes, and a count. Each block is resized from the one to the other, and kept.
static void resizing(void) {
    for (size_t at = 0; at < numbers[2]; at++) resized(first(numbers[0]), numbers[1]);
    pose();
}

static void *briefly(void *unused) {
    (void)unused;
    for (size_t at = 1; at < numbers[1]; at++) free(first(numbers[0]));
    return first(numbers[0]);
}

// Numbers: a size, each thread's count, and the threads. The first thread frees each one's last block.
static void short_threads(void) {
    for (size_t at = 0; at < numbers[2]; at++) free(join_thread(start_thread(briefly, NULL)));
    pose();
}

__attribute__((always_inline)) static inline void *inlined(size_t size) {
    return opaque(malloc(size)); // line: inlined
}

__attribute__((noipa)) static void leak(void) {
    for (int block = 0; block < 4; block++) inlined(16 * MIB); // line: leak
}

// Blocks so large are always sampled. It leaks again for each byte of input.
static void leaking(void) {
    first(32 * MIB);
    free(second(128 * MIB));
    do {
        leak();
        announce();
    } while (await_input());
}

MAIN(CASE(one_size), CASE(periodic), CASE(resizing), CASE(short_threads), CASE(leaking))
