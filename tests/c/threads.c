/* Programs with many threads, and threads that allocate as they end. */
#include <dirent.h>
#include <limits.h>

#include "workload.h"

static pthread_key_t key;
static size_t destructor_calls;

/* The key's value is the round of destructors, from 1. */
static void run_again(void *round) {
    destructor_calls++;
    if ((uintptr_t)round < PTHREAD_DESTRUCTOR_ITERATIONS) {
        pthread_setspecific(key, (char *)round + 1);
    }
}

static void allocate_in_each_round(void *round) {
    warm_up(100);
    run_again(round);
}

static void allocate_in_the_last_round(void *round) {
    if ((uintptr_t)round == PTHREAD_DESTRUCTOR_ITERATIONS) {
        for (size_t size = 16; size <= 4 * KIB; size *= 2) {
            release(allocate_filled(size, 7));
        }
    }
    run_again(round);
}

static void *stay_quiet(void *unused) {
    pthread_setspecific(key, (void *)1);
    return unused;
}

static void *get_a_cache(void *unused) {
    warm_up(100);
    release(allocate_filled(3000, 7));
    return stay_quiet(unused);
}

/* Runs numbers[0] threads in turn, after some to warm up. Memory must not grow. */
static void check_no_leak(void *(*body)(void *), void (*destructor)(void *)) {
    enum { WARM_UP = 1000 };
    /* Made after the allocator's key, so that our destructor runs after its. */
    warm_up(100);
    CHECK(pthread_key_create(&key, destructor) == 0);
    size_t before = 0;
    for (size_t i = 0; i < WARM_UP + numbers[0]; i++) {
        before = i == WARM_UP ? resident_bytes() : before;
        join_thread(start_thread(body, NULL));
    }
    CHECK(destructor_calls == (WARM_UP + numbers[0]) * PTHREAD_DESTRUCTOR_ITERATIONS);
    CHECK_AT_MOST("growth", growth(before, resident_bytes()), 2 * MIB);
}

static void short_threads(void) {
    check_no_leak(get_a_cache, run_again);
}

static void destructors_allocate(void) {
    check_no_leak(get_a_cache, allocate_in_each_round);
}

static void first_call_in_the_last_destructor(void) {
    check_no_leak(stay_quiet, allocate_in_the_last_round);
}

static pthread_barrier_t step;

static void *allocate_a_little(void *unused) {
    unsigned char *blocks[10];
    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
    for (size_t i = 0; i < COUNT(blocks); i++) {
        blocks[i] = allocate_filled(16 + 100 * i, 7);
    }
    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
    for (size_t i = 0; i < COUNT(blocks); i++) {
        free(blocks[i]);
    }
    return unused;
}

/* Measures between the threads' start and their first blocks, which leaves their stacks out. */
static void quiet_threads(void) {
    pthread_t threads[1000];
    pthread_barrier_init(&step, NULL, COUNT(threads) + 1);
    for (size_t i = 0; i < COUNT(threads); i++) {
        threads[i] = start_thread(allocate_a_little, NULL);
    }
    pthread_barrier_wait(&step);
    size_t before = resident_bytes();
    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
    CHECK_AT_MOST("each", growth(before, resident_bytes()) / COUNT(threads), 32 * KIB);
    pthread_barrier_wait(&step);
    for (size_t i = 0; i < COUNT(threads); i++) {
        join_thread(threads[i]);
    }
}

static size_t entries(const char *path) {
    DIR *directory = opendir(path);
    CHECK(directory != NULL);
    size_t count = 0;
    while (readdir(directory) != NULL) {
        count++;
    }
    closedir(directory);
    return count;
}

static void count_threads_and_descriptors(void) {
    struct workload work = {.random_state = 1};
    struct block blocks[100] = {0};
    mix(&work, blocks, COUNT(blocks), 20000);
    release(allocate_filled(32 * MIB, 7));
    say("threads=%zu descriptors=%zu", entries("/proc/self/task"), entries("/proc/self/fd"));
}

MAIN(CASE(short_threads), CASE(destructors_allocate), CASE(first_call_in_the_last_destructor),
     CASE(quiet_threads), CASE(count_threads_and_descriptors))
