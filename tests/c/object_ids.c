/* Tagged pointers, used well and badly. The first number is a block size. */
#include "s2alloc.h"
#include "testing.h"

#pragma weak s2alloc_tag
#pragma weak s2alloc_check
#pragma weak s2alloc_untag
#pragma weak s2alloc_malloc_in
#pragma weak s2alloc_stats
#pragma weak s2alloc_sweep

static size_t id_of(const void *pointer) {
    return (uintptr_t)pointer >> 48;
}

static unsigned char *tagged_block(size_t size) {
    unsigned char *block = allocate_filled(size, 'x');
    say("block=%p", (void *)block);
    return s2alloc_tag(block);
}

static void live_blocks(void) {
    size_t size = numbers[0];
    for (int round = 0; round < 200; round++) {
        unsigned char *block = round % 2 ? malloc(size) : s2alloc_malloc_in(1, size);
        unsigned char *tagged = s2alloc_tag(block);
        CHECK(id_of(tagged) != 0 && s2alloc_untag(tagged) == block && s2alloc_check(tagged) == block);
        CHECK(s2alloc_tag(block) == tagged && s2alloc_tag(tagged) == tagged);
        CHECK(s2alloc_check(block) == block && s2alloc_untag(block) == block);
        size_t inside[] = {size / 2, size - (size != 0), size};
        for (size_t i = 0; i < COUNT(inside); i++) {
            CHECK(s2alloc_tag(block + inside[i]) == tagged + inside[i]);
            CHECK(s2alloc_check(tagged + inside[i]) == block + inside[i]);
        }
        CHECK(malloc_usable_size(tagged) == size);
        if (round % 3 == 2) {
            free_sized(tagged, size);
        } else {
            free(round % 3 ? tagged : block);
        }
    }
}

static void other_pointers(void) {
    unsigned char *freed = allocate(numbers[0]);
    release(freed);
    void *others[] = {NULL, &freed, numbers, map_memory(1, MAP_PRIVATE), freed};
    for (size_t i = 0; i < COUNT(others); i++) {
        CHECK(s2alloc_tag(others[i]) == others[i] && s2alloc_check(others[i]) == others[i]);
    }
}

/* Grows and shrinks one block, in place and not, across the line between small and large. */
static void resizing(void) {
    static const size_t sizes[] = {24, 25, 20, 500, 60000, 200000, 200001, 8 * MIB, 300000, 100, 24};
    size_t moves = 0;
    unsigned char *tagged = tagged_block(20);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        unsigned char *old = tagged;
        tagged = realloc(opaque(old), sizes[i]);
        CHECK(id_of(tagged) != 0 && all_bytes_are(s2alloc_check(tagged), 20, 'x'));
        CHECK(s2alloc_check(tagged + sizes[i] - 1) != NULL);
        if (s2alloc_untag(tagged) == s2alloc_untag(old)) {
            CHECK(tagged == old);
        } else {
            moves++;
            CHECK(s2alloc_check(old) == NULL || id_of(old) == id_of(tagged));
        }
    }
    free(tagged);
    CHECK(s2alloc_check(tagged) == NULL);
    CHECK(id_of(realloc(s2alloc_untag(tagged_block(20)), 5000)) == 0);
    say("moves=%zu", moves);
}

static void check_after_free(void) {
    unsigned char *tagged = tagged_block(numbers[0]);
    release(tagged);
    s2alloc_check(tagged);
}

static void check_inside_after_plain_free(void) {
    unsigned char *tagged = tagged_block(numbers[0]);
    release(s2alloc_untag(tagged));
    s2alloc_check(tagged + numbers[0] - 1);
}

static void check_after_resize_in_place_and_free(void) {
    warm_up(numbers[0]);
    unsigned char *tagged = tagged_block(numbers[0]);
    release(realloc(realloc(s2alloc_untag(tagged), numbers[0] - 1), numbers[0]));
    s2alloc_check(tagged);
}

static void *free_it(void *block) {
    free(block);
    return NULL;
}

static void check_after_free_by_another_thread(void) {
    unsigned char *tagged = tagged_block(numbers[0]);
    join_thread(start_thread(free_it, tagged));
    s2alloc_check(tagged);
}

/* Returns a stale pointer whose address is that of a live block with another ID, and that block. */
static unsigned char *stale_after_reuse(unsigned char **live) {
    /* Complemented, so that no sweep holds the blocks back. */
    static uintptr_t stale[64];
    for (size_t round = 0; round < 1000000; round++) {
        *live = s2alloc_tag(allocate_filled(numbers[0], 'x'));
        for (size_t i = 0; i < COUNT(stale); i++) {
            unsigned char *old = (unsigned char *)~stale[i];
            if (s2alloc_untag(old) == s2alloc_untag(*live) && old != *live) {
                say("block=%p", s2alloc_untag(old));
                return old;
            }
        }
        if (round % 4096 < COUNT(stale)) {
            stale[round % 4096] = ~(uintptr_t)*live;
        }
        release(*live);
        if (round % 4096 == 256) {
            s2alloc_sweep();
        }
    }
    CHECK(!"an address was reused");
}

static void check_after_reuse(void) {
    unsigned char *live;
    s2alloc_check(stale_after_reuse(&live));
}

static void free_after_reuse(void) {
    unsigned char *live;
    free(stale_after_reuse(&live));
}

static void realloc_after_reuse(void) {
    unsigned char *live;
    opaque(realloc(stale_after_reuse(&live), 1));
}

static void overflow(void) {
    unsigned char *tagged = tagged_block(numbers[0]);
    opaque(s2alloc_check(tagged))[numbers[0]] ^= 0x55;
    free(tagged);
}

/* With on_error=log, none of the three mistakes touches the block that now has the address. */
static void going_on(void) {
    unsigned char *live, *stale = stale_after_reuse(&live);
    CHECK(s2alloc_check(stale) == NULL);
    release(stale);
    CHECK(realloc(opaque(stale), 5000) == NULL);
    CHECK(all_bytes_are(s2alloc_check(live), numbers[0], 'x'));
    free(live);
    s2alloc_stats_t stats;
    s2alloc_stats(&stats, sizeof stats);
    CHECK(stats.stale_pointers == 1 && stats.double_frees == 2);
}

/* With on_error=log: checks a stale pointer to each reused slot, and counts those that pass. The
 * second number is the count of reuses. */
static void collisions(void) {
    static unsigned char *last[4096];
    size_t size = numbers[0], reuses = 0, passed = 0;
    while (reuses < numbers[1]) {
        unsigned char *block = allocate(size), *tagged = s2alloc_tag(block);
        unsigned char **stale = &last[(uintptr_t)block / 16 % COUNT(last)];
        if (s2alloc_untag(*stale) == block) {
            reuses++;
            passed += s2alloc_check(*stale) != NULL;
        }
        *stale = tagged;
        free(tagged);
    }
    say("passed=%zu", passed);
}

/* For callgrind. The second number is the count of checks. */
static void many_checks(void) {
    unsigned char *tagged = tagged_block(numbers[0]);
    for (size_t i = 0; i < numbers[1]; i++) {
        CHECK(s2alloc_check(tagged + i % numbers[0]) != NULL);
    }
}

MAIN(CASE(live_blocks), CASE(other_pointers), CASE(resizing), CASE(check_after_free),
     CASE(check_inside_after_plain_free), CASE(check_after_resize_in_place_and_free),
     CASE(check_after_free_by_another_thread), CASE(check_after_reuse), CASE(free_after_reuse),
     CASE(realloc_after_reuse), CASE(overflow), CASE(going_on), CASE(collisions), CASE(many_checks))
