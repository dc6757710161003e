/* A busy process: threads that start and end, free each other's blocks, and fork. */
#ifndef CROWD_H
#define CROWD_H

#include "workload.h"

enum { WORKERS = 6, OWN_BLOCKS = 200, SHARED_BLOCKS = 4000 };

/* Blocks that any thread may take. */
static struct block shared_blocks[SHARED_BLOCKS];
static pthread_mutex_t shared_lock = PTHREAD_MUTEX_INITIALIZER;

/* Set where fork cannot be trusted beside other threads, as under qemu-user. */
static bool fork_alone;

static void trade(struct workload *work, struct block *own) {
    struct block *mine = &own[random_below(work, OWN_BLOCKS)];
    struct block *theirs = &shared_blocks[random_below(work, SHARED_BLOCKS)];
    pthread_mutex_lock(&shared_lock);
    struct block taken = *theirs;
    *theirs = *mine;
    pthread_mutex_unlock(&shared_lock);
    *mine = taken;
}

/* The child goes on with this thread's blocks, and frees those of threads that it has lost. */
static void fork_and_work(struct workload *work, struct block *own) {
    pthread_mutex_lock(&shared_lock);
    pid_t child = fork();
    pthread_mutex_unlock(&shared_lock);
    if (child == 0) {
        mix(work, own, OWN_BLOCKS, 500);
        free_blocks(shared_blocks, SHARED_BLOCKS / 8);
        malloc_trim(0);
        mix(work, own, OWN_BLOCKS, 500);
        _exit(0);
    }
    CHECK(wait_for(child) == 0);
}

/* Some workers end while still quiet; most get a cache of their own. */
static void *worker(void *seed) {
    struct workload work = {.random_state = (uintptr_t)seed};
    struct block own[OWN_BLOCKS] = {0};
    size_t bursts = random_below(&work, 4) == 0 ? 2 : random_below(&work, 1500);
    for (size_t burst = 0; burst < bursts; burst++) {
        mix(&work, own, OWN_BLOCKS, 5);
        trade(&work, own);
        if (!fork_alone && random_below(&work, 2000) == 0) {
            fork_and_work(&work, own);
        }
    }
    free_blocks(own, OWN_BLOCKS);
    return NULL;
}

/* Runs `threads` workers, WORKERS at a time, then forks once more. */
static void run_crowd(struct workload *work, size_t threads) {
    pthread_t running[WORKERS];
    for (size_t i = 0; i < threads + WORKERS; i++) {
        if (i >= WORKERS) {
            join_thread(running[i % WORKERS]);
        }
        if (i < threads) {
            running[i % WORKERS] = start_thread(worker, (void *)random_below(work, 1u << 31));
        }
    }
    struct block own[OWN_BLOCKS] = {0};
    fork_and_work(work, own);
}

#endif
