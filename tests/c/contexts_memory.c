/* Programs with ever more contexts. Each prints the growth of resident memory over a first stretch,
 * and over a second, in which the heap has had time to reach its bound. */
#include "ledger.h"

#pragma weak s2alloc_malloc_in

static void measure(void (*stretch)(size_t which)) {
    size_t before = resident_bytes();
    stretch(0);
    size_t between = resident_bytes();
    stretch(1);
    say("first=%zu second=%zu", growth(before, between), growth(between, resident_bytes()));
}

/* Calls `visit` at each depth in a range. */
__attribute__((noinline)) static void descend(size_t depth, size_t from, size_t to, void (*visit)(void)) {
    if (depth >= from) {
        visit();
    }
    if (depth + 1 < to) {
        descend(depth + 1, from, to, visit);
    }
    opaque(NULL);
}

/* Three blocks, so that the context recurs and gets slots of its own. */
#define RECUR                                         \
    for (size_t i = 0; i < opaque_size(3); i++) {     \
        release(memset(opaque(malloc(48)), 'x', 48)); \
    }
#define TEN(code) code code code code code code code code code code

static void no_site(void) {}

static void one_site(void) {
    RECUR
}

static void hundred_sites(void) {
    TEN(TEN(RECUR))
}

static void recursion_stretch(size_t which) {
    descend(0, which * 25000, (which + 1) * 25000, one_site);
}

static void deep_recursion(void) {
    descend(0, 0, 50000, no_site); /* the stack's own pages are not the heap's */
    measure(recursion_stretch);
}

static void contexts_stretch(size_t which) {
    descend(0, which * 500, (which + 1) * 500, hundred_sites);
}

static void hundred_thousand_contexts(void) {
    measure(contexts_stretch);
}

static void *short_life(void *calls) {
    for (size_t i = 0; i < (size_t)calls; i++) {
        release(allocate_filled(16 << i % 4, 'x'));
    }
    return NULL;
}

/* Half of the threads end before they have a cache of their own. */
static void threads_stretch(size_t which) {
    (void)which;
    pthread_t wave[20];
    for (size_t started = 0; started < 5000; started += COUNT(wave)) {
        for (size_t i = 0; i < COUNT(wave); i++) {
            wave[i] = start_thread(short_life, (void *)(size_t)(i % 2 ? 8 : 100));
        }
        for (size_t i = 0; i < COUNT(wave); i++) {
            join_thread(wave[i]);
        }
    }
}

static void ten_thousand_threads(void) {
    measure(threads_stretch);
}

/* The same 10,000 names in both stretches. */
static void names_stretch(size_t which) {
    (void)which;
    for (uint64_t name = 0; name < 10000; name++) {
        for (int i = 0; i < 10; i++) {
            release(memset(s2alloc_malloc_in(name, 48), 'x', 48));
        }
    }
}

static void ten_thousand_names(void) {
    measure(names_stretch);
}

MAIN(CASE(deep_recursion), CASE(hundred_thousand_contexts), CASE(ten_thousand_threads), CASE(ten_thousand_names))
