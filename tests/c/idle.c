/* Threads that have been busy and now wait, with nothing live. */
#include "workload.h"

enum { THREADS = 100 };

static pthread_barrier_t step;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static void (*job)(size_t thread);

static void *work_and_wait(void *number) {
    for (int round = 0; round < 2; round++) {
        pthread_barrier_wait(&step);
        pthread_barrier_wait(&step);
        job((size_t)number);
        pthread_barrier_wait(&step);
    }
    pthread_barrier_wait(&step);
    return NULL;
}

/* Each thread does the job twice, the second time with a cache that `look` may have emptied. After each, `look` is
 * told how much was resident when the threads had started, which leaves their stacks out. */
static void run_threads(void (*each_does)(size_t thread), void (*look)(size_t before)) {
    pthread_t threads[THREADS];
    size_t before = 0;
    job = each_does;
    pthread_barrier_init(&step, NULL, THREADS + 1);
    for (size_t i = 0; i < THREADS; i++) {
        threads[i] = start_thread(work_and_wait, (void *)i);
    }
    for (int round = 0; round < 2; round++) {
        pthread_barrier_wait(&step);
        before = round == 0 ? resident_bytes() : before;
        pthread_barrier_wait(&step);
        pthread_barrier_wait(&step);
        look(before);
    }
    pthread_barrier_wait(&step);
    for (size_t i = 0; i < THREADS; i++) {
        join_thread(threads[i]);
    }
}

/* Uses every class that a cache serves, often enough for it to keep all that it may. */
static void use_many_sizes(size_t thread) {
    struct workload work = {.random_state = thread};
    for (int i = 0; i < 10000; i++) {
        release(allocate_filled(1 + random_below(&work, 64 << random_below(&work, 8)), 7));
    }
}

static void use_many_sizes_in_turn(size_t thread) {
    pthread_mutex_lock(&turn);
    use_many_sizes(thread);
    pthread_mutex_unlock(&turn);
}

static void check_resident(size_t before) {
    CHECK_AT_MOST("each", growth(before, resident_bytes()) / THREADS, numbers[0] * KIB);
    CHECK(malloc_trim(0) == 1);
    CHECK_AT_MOST("each_trimmed", growth(before, resident_bytes()) / THREADS, numbers[1] * KIB);
}

static void after_working_together(void) {
    run_threads(use_many_sizes, check_resident);
}

/* The first threads fill their caches while few others have any. */
static void after_working_in_turn(void) {
    run_threads(use_many_sizes_in_turn, check_resident);
}

enum { SIZE = 3000, REMEMBERED = 8 };

static unsigned char *last_freed[THREADS][REMEMBERED];

static void use_one_size(size_t thread) {
    for (size_t i = 0; i < 301 + thread % 2; i++) {
        release(last_freed[thread][i % REMEMBERED] = allocate_filled(SIZE, 7));
    }
}

static size_t resident_blocks(void) {
    size_t count = 0;
    for (size_t i = 0; i < THREADS * REMEMBERED; i++) {
        uintptr_t page = (uintptr_t)last_freed[i / REMEMBERED][i % REMEMBERED] & ~(page_size() - 1);
        unsigned char state;
        CHECK(mincore((void *)page, 1, &state) == 0);
        count += state & 1;
    }
    return count;
}

/* Nothing of this size is live, so a page that stays has a slot that some cache has kept. */
static void check_pages(size_t before) {
    (void)before;
    CHECK(resident_blocks() >= THREADS);
    malloc_trim(0);
    CHECK_AT_MOST("resident_blocks", resident_blocks(), 0);
}

static void pages_of_waiting_threads(void) {
    run_threads(use_one_size, check_pages);
}

MAIN(CASE(after_working_together), CASE(after_working_in_turn), CASE(pages_of_waiting_threads))
