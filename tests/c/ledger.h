/* A ledger of every block that a test has had, which tells whose memory went to whom. */
#ifndef LEDGER_H
#define LEDGER_H

#include "s2alloc.h"
#include "testing.h"

#pragma weak s2alloc_sweep

#define LEDGER_ROOM ((size_t)1 << 18)

struct entry {
    uintptr_t start; /* complemented until the end, so that a sweep does not take it for a pointer */
    size_t size;
    size_t owner;
};

static struct entry ledger[LEDGER_ROOM];
static size_t ledger_length;

/* Notes a block. Only one thread at a time may. */
static inline void *note(void *block, size_t size, size_t owner) {
    CHECK(block != NULL && ledger_length < LEDGER_ROOM);
    struct entry entry = {~(uintptr_t)block, size, owner};
    ledger[ledger_length++] = entry;
    return block;
}

/* Prints how many blocks overlap one of the same owner, and how many one of another. */
static inline void close_ledger(void) {
    for (size_t i = 0; i < ledger_length; i++) {
        ledger[i].start = ~ledger[i].start;
    }
    qsort(ledger, ledger_length, sizeof ledger[0], by_address);

    /* Comparing with the block that reaches furthest finds a crossing if there is any. */
    size_t reused = 0, crossed = 0;
    const struct entry *furthest = &ledger[0];
    for (const struct entry *entry = ledger + 1; entry < ledger + ledger_length; entry++) {
        uintptr_t reach = furthest->start + furthest->size;
        if (entry->start < reach) {
            reused += entry->owner == furthest->owner;
            crossed += entry->owner != furthest->owner;
        }
        if (entry->start + entry->size > reach) {
            furthest = entry;
        }
    }
    say("blocks=%zu reused=%zu crossed=%zu", ledger_length, reused, crossed);
}

typedef void *(*site)(size_t size);

/* Defines a function with a call site of its own. */
#define SITE(name, call)                                       \
    __attribute__((noinline)) static void *name(size_t size) { \
        return opaque(call);                                   \
    }

/* Defines two that differ in nothing else. */
#define TWIN_SITES(name, call) SITE(name##_one, call) SITE(name##_two, call)
#define TWINS(name) name##_one, name##_two

/* Calls `from` with `depth` more frames on the stack. */
__attribute__((noinline, unused)) static void *at_depth(size_t depth, site from, size_t size) {
    return opaque(depth == 0 ? from(size) : at_depth(depth - 1, from, size));
}

/* Lets freed blocks be reused with sweep=on, and otherwise does nothing. */
static inline void sweep_now_and_then(size_t round, size_t rounds) {
    if (round % (rounds / 4) == 0) {
        s2alloc_sweep();
    }
}

#endif
