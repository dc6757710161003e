// Processes for `s2alloc stats` to read.
#include <malloc.h>
#include <stdatomic.h>

#include "s2alloc.h"
#include "subject.h"

#pragma weak s2alloc_stats
#pragma weak s2alloc_sweep
#pragma weak s2alloc_verify

static pthread_barrier_t built;

// Leaves blocks of many sizes behind, and frees others.
static void *build(void *stays) {
    for (size_t size = 1; size < 2 * MIB; size += size / 8 + 1) {
        allocate_filled(size, 1);
        release(allocate_filled(size, 2));
    }
    if (stays) {
        pthread_barrier_wait(&built);
        for (;;) pause();
    }
    return NULL;
}

// Has a part in every counter, and prints its own view of them.
static void quiet(void) {
    setvbuf(stdout, NULL, _IONBF, 0);
    // The trim leaves sub-bags that have no memory.
    size_t count = 10000;
    unsigned char **blocks = pointer_table(count);
    for (size_t at = 0; at < count; at++) blocks[at] = allocate(4000);
    for (size_t at = 0; at < count; at++) release(blocks[at]), blocks[at] = NULL;
    malloc_trim(0);

    pthread_barrier_init(&built, NULL, 3);
    for (int thread = 0; thread < 2; thread++) start_thread(build, &built);
    pthread_barrier_wait(&built);
    join_thread(start_thread(build, NULL));
    build(NULL);
    if (getenv("MISTAKES")) {
        for (int time = 0; time < 2; time++) release(memset(allocate(24), 'x', opaque_size(25)));
        blocks[0] = allocate(40);
        release(blocks[0]);
        release(blocks[0]);
    }
    s2alloc_sweep();
    release(allocate(100 * KIB));

    dup2(STDOUT_FILENO, STDERR_FILENO);
    malloc_stats();
    s2alloc_stats_t stats;
    s2alloc_stats(&stats, sizeof stats);
#define SHOW(field) printf(#field "=%zu\n", stats.field)
    SHOW(live_blocks), SHOW(live_bytes), SHOW(large_blocks), SHOW(large_bytes), SHOW(resident_bytes);
    SHOW(mapped_bytes), SHOW(guards), SHOW(guards_denied);
    SHOW(sweeps), SHOW(quarantined_bytes), SHOW(held_bytes), SHOW(longest_pause_ns);
    pose();
}

static atomic_bool is_over;

static void *work(void *seed) {
    unsigned state = (unsigned)(uintptr_t)seed;
    unsigned char *blocks[200];
    size_t sizes[COUNT(blocks)];
    for (size_t at = 0; at < COUNT(blocks); at++) {
        sizes[at] = 1 + (size_t)rand_r(&state) % (at % 64 == 0 ? 200 * KIB : 2000);
        blocks[at] = allocate_filled(sizes[at], (int)at);
    }
    for (size_t at = 0; at < COUNT(blocks); at++) {
        CHECK(all_bytes_are(blocks[at], sizes[at], (unsigned char)at));
        release(blocks[at]);
    }
    return NULL;
}

static void *start_workers(void *unused) {
    for (uintptr_t round = 0; !is_over; round++) {
        pthread_t threads[24];
        size_t count = 1 + round % COUNT(threads);
        for (size_t at = 0; at < count; at++) threads[at] = start_thread(work, (void *)(round * 100 + at));
        for (size_t at = 0; at < count; at++) join_thread(threads[at]);
        if (round % 16 == 0) malloc_trim(0);
    }
    return unused;
}

// Threads start, allocate and end until the input does.
static void churn(void) {
    allocate(16 * MIB);
    pthread_t starter = start_thread(start_workers, NULL);
    pose();
    is_over = true;
    join_thread(starter);
    CHECK(s2alloc_verify() == 0);
}

static void small(void) {
    allocate(24);
    pose();
}

static void oddly_named(void) {
    prctl(PR_SET_NAME, "a\"b\\c\n\033\xff)", 0, 0, 0);
    small();
}

static void private(void) {
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    small();
}

static void replaced(void) {
    allocate(24);
    announce();
    await_input();
    execlp("cat", "cat", NULL);
}

static void *outlive(void *first) {
    join_thread((pthread_t)first);
    small();
    exit(0);
}

static void first_thread_ends(void) {
    start_thread(outlive, (void *)pthread_self());
    pthread_exit(NULL);
}

#ifdef OLDER
const char *volatile report = "is in no block of this heap";
#endif

MAIN(CASE(quiet), CASE(churn), CASE(small), CASE(oddly_named), CASE(private), CASE(replaced),
     CASE(first_thread_ends))
