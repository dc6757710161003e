/* Runs while S2ALLOC_TEST makes system calls fail. Prints how many requests got NULL. */
#include "workload.h"

static struct workload work = {.random_state = 1, .may_fail = true};

static void *use_a_cache(void *unused) {
    struct block block = {0};
    for (int i = 0; i < 200; i++) {
        replace_block(&work, &block, 100);
    }
    free_block(&block);
    return unused;
}

static void tour_with_a_thread(void) {
    tour(&work);
    /* Starting a thread allocates, so it may fail too. */
    pthread_t thread;
    if (pthread_create(&thread, NULL, use_a_cache, NULL) == 0) {
        join_thread(thread);
    }
}

/* Whatever failed, once the failures are over every size can be had again. */
static void once(void) {
    tour_with_a_thread();
    say("failures=%zu", work.failures);
    size_t late_failures = 0;
    for (size_t size = 16; size <= MIB; size *= 16) {
        void *block = malloc(size);
        late_failures += block == NULL;
        free(block);
    }
    say("late_failures=%zu", late_failures);
}

struct footprint {
    size_t resident, mapped, mappings;
};

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

/* The least that the process holds after any of `count` tours. */
static struct footprint tours(int count) {
    struct footprint floor = {SIZE_MAX, SIZE_MAX, SIZE_MAX};
    for (int i = 0; i < count; i++) {
        work.random_state = 1;
        tour_with_a_thread();
        floor.resident = least(floor.resident, resident_bytes());
        floor.mapped = least(floor.mapped, mapped_bytes());
        floor.mappings = least(floor.mappings, mapping_count());
    }
    return floor;
}

/* What a failed call leaves behind would pile up from one tour to the next, and raise the floor.
 * One reading would not do: a failure makes the heap unmap what is free, so it depends on how
 * lately one came. About one reading in 30 is high; 20 in a row are far rarer than one in a million. */
static void repeatedly(void) {
    tours(10);
    struct footprint before = tours(20);
    tours(40);
    struct footprint after = tours(20);
    say("failures=%zu", work.failures);
    CHECK_AT_MOST("resident_growth", growth(before.resident, after.resident), 8 * MIB);
    CHECK_AT_MOST("mapped_growth", growth(before.mapped, after.mapped), 256 * MIB);
    CHECK_AT_MOST("mappings_growth", growth(before.mappings, after.mappings), 100);
}

static void nothing(void) {
}

MAIN(CASE(once), CASE(repeatedly), CASE(nothing))
