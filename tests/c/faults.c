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

static void tours(int count) {
    for (int i = 0; i < count; i++) {
        work.random_state = 1;
        tour_with_a_thread();
    }
}

/* What a failed call leaves behind would pile up from one tour to the next. */
static void repeatedly(void) {
    tours(30);
    size_t resident = resident_bytes(), mapped = mapped_bytes(), mappings = mapping_count();
    tours(60);
    say("failures=%zu", work.failures);
    CHECK_AT_MOST("resident_growth", growth(resident, resident_bytes()), 8 * MIB);
    CHECK_AT_MOST("mapped_growth", growth(mapped, mapped_bytes()), 256 * MIB);
    CHECK_AT_MOST("mappings_growth", growth(mappings, mapping_count()), 100);
}

static void nothing(void) {
}

MAIN(CASE(once), CASE(repeatedly), CASE(nothing))
