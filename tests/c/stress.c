/* Correct programs, which must never get a report. */
#include "crowd.h"

/* `threads COUNT FORK_ALONE` */
static void threads(void) {
    struct workload work = {.random_state = 1};
    fork_alone = numbers[1];
    run_crowd(&work, numbers[0] / 2);
    malloc_trim(0);
    run_crowd(&work, numbers[0] / 2);
    free_blocks(shared_blocks, SHARED_BLOCKS);
}

static void one_thread(void) {
    static struct block blocks[2000];
    struct workload work = {.random_state = 2};
    tour(&work);
    mix(&work, blocks, COUNT(blocks), 20000);
    tour(&work);
    free_blocks(blocks, COUNT(blocks));
}

static int pipeline[2];

static void *consume(void *unused) {
    struct block batch[64];
    ssize_t length;
    while ((length = read(pipeline[0], batch, sizeof batch)) > 0) {
        free_blocks(batch, (size_t)length / sizeof *batch);
    }
    return unused;
}

/* One thread only allocates and another only frees: the memory must find its way back. */
static void producer_and_consumer(void) {
    struct workload work = {.random_state = 3};
    size_t before = resident_bytes();
    CHECK(pipe(pipeline) == 0);
    pthread_t consumer = start_thread(consume, NULL);
    for (int round = 0; round < 4000; round++) {
        struct block batch[64] = {0};
        for (size_t i = 0; i < COUNT(batch); i++) {
            adopt(&work, &batch[i], malloc(1000), 1000);
        }
        CHECK(write(pipeline[1], batch, sizeof batch) == sizeof batch);
    }
    close(pipeline[1]);
    join_thread(consumer);
    CHECK_AT_MOST("peak", growth(before, status_bytes("VmHWM:")), 32 * MIB);
}

MAIN(CASE(threads), CASE(one_thread), CASE(producer_and_consumer))
