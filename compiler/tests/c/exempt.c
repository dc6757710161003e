/* Reads of freed memory, in functions that are exempt from the checks and in one that is not. */
#include "plain.h"

#define UNCHECKED __attribute__((annotate("s2alloc_unchecked")))

static int *stale(void) {
    int *block = opaque(malloc(32));
    free(opaque(block));
    return block;
}

UNCHECKED static int annotated(int *number) { return *number; }
__attribute__((disable_sanitizer_instrumentation)) static int disabled(int *number) { return *number; }
UNCHECKED __attribute__((always_inline)) inline int forced(int *number) { return *number; }

__attribute__((flatten)) static void exempt(void) { unknown(annotated(stale()) + disabled(stale()) + forced(stale())); }

static void caller(void) {
    int *number = stale();
    unknown(annotated(number) + number[1]);
}

MAIN(CASE(exempt), CASE(caller))
