/* The sweep where address space is short, and what it gives back. */
#include <sys/resource.h>

#include "sweep.h"

#define ROOM (48 * MIB)

static size_t sweeps(void) {
    s2alloc_stats_t stats;
    s2alloc_stats(&stats, sizeof stats);
    return stats.sweeps;
}

static void leave_room(size_t bytes) {
    struct rlimit limit = {mapped_bytes() + bytes, RLIM_INFINITY};
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
}

/* Inverted, so that they are not pointers. */
static uintptr_t blocks[1 << 19];

/* Allocates until that fails or there are `most` blocks. All calls come from one context. */
APART size_t fill(size_t size, size_t most) {
    size_t count = 0;
    for (void *block; count < most && (block = malloc(size)) != NULL;) {
        blocks[count++] = ~(uintptr_t)memset(block, 1, size < 4 * KIB ? size : 4 * KIB);
    }
    return count;
}

APART void empty(size_t count) {
    for (size_t i = 0; i < count; i++) {
        release((void *)~blocks[i]);
    }
}

/* Nothing is freed, and so no sweep is due, until address space has run out. */
static void exhausted_again_and_again(void) {
    apply_refusals();
    leave_room(ROOM);
    for (size_t round = 0; round < opaque_size(3); round++) {
        size_t count = fill(victim_size(), COUNT(blocks));
        CHECK(errno == ENOMEM && count < COUNT(blocks) && count * victim_size() > ROOM / 4);
        empty(count);
    }
}

static void another_size_gets_the_space(void) {
    size_t other = victim_size() < 64 * KIB ? MIB : 200;
    leave_room(ROOM);
    empty(fill(victim_size(), COUNT(blocks)));
    CHECK(fill(other, COUNT(blocks)) * other > ROOM / 4);
}

/* Far less is parked than would make a sweep due. */
APART void park_a_little_and_take_the_rest(void) {
    empty(fill(MIB, 6));
    leave_room(0);
    CHECK(sweeps() == 0);
}

static void realloc_gets_parked_space(void) {
    unsigned char *block = allocate_filled(victim_size(), 7);
    park_a_little_and_take_the_rest();
    block = realloc(block, 4 * MIB);
    CHECK(block != NULL && all_bytes_are(block, victim_size(), 7) && sweeps() > 0);
}

APART void use_and_free(size_t size, size_t way) {
    void *block = way == 0 ? malloc(size) : way == 1 ? calloc(1, size) : way == 2 ? aligned_alloc(64, size) : malloc(100);
    block = way == 3 ? realloc(block, size) : block;
    CHECK(block != NULL);
    release(block);
}

/* There is room for only one, so a copy of its address in the allocator's own frames would make the next call fail. */
static void one_block_at_a_time(void) {
    warm_up(100);
    leave_room(7 * MIB);
    for (size_t round = 0; round < opaque_size(8); round++) {
        use_and_free(5 * MIB, numbers[1]);
    }
}

static void held_blocks_do_not_give_way(void) {
    static void *volatile kept[6];
    for (size_t i = 0; i < COUNT(kept); i++) {
        kept[i] = allocate(MIB);
        release(kept[i]);
    }
    leave_room(0);
    CHECK(malloc(4 * MIB) == NULL && errno == ENOMEM && sweeps() == 1);
}

static void *churn_large(void *unused) {
    await_stage(1);
    for (int i = 0; i < 100; i++) {
        release(allocate(200 * KIB));
    }
    return unused;
}

/* The limit comes before any sweep is due, and leaves room for all threads' blocks many times over. */
static void threads_share_a_limit(void) {
    apply_refusals();
    pthread_t threads[] = {start_thread(churn_large, NULL), start_thread(churn_large, NULL)};
    release(allocate(200 * KIB));
    leave_room(7 * MIB);
    stage = 1;
    join_thread(threads[0]);
    join_thread(threads[1]);
}

static void *free_and_sleep(void *unused) {
    warm_up(victim_size());
    empty(fill(victim_size(), 6 * MIB / victim_size()));
    stage = 1;
    await_stage(2);
    return unused;
}

/* It is too little to make a sweep due, and the last of it lies in another thread's cache. */
static void trim_sweeps(void) {
    s2alloc_stats_t stats;
    pthread_t thread = start_thread(free_and_sleep, NULL);
    await_stage(1);
    size_t before = sweeps();
    malloc_trim(0);
    s2alloc_stats(&stats, sizeof stats);
    CHECK(stats.sweeps == before + 1 && stats.quarantined_bytes == stats.held_bytes);
    CHECK_AT_MOST("parked", stats.quarantined_bytes, MIB);
    stage = 2;
    join_thread(thread);
}

static void empty_heap_is_small(void) {
    release(allocate(1));
    size_t before = mapped_bytes();
    empty(fill(victim_size(), 100 * MIB / victim_size()));
    malloc_trim(0);
    CHECK_AT_MOST("mapped", growth(before, mapped_bytes()), 40 * MIB);
}

/* Grows a buffer from `start` to `end` bytes and frees it, and answers with the bytes that may have been copied. */
static size_t grow(unsigned char *buffer, size_t start, size_t step, size_t end) {
    size_t copied = 0;
    for (size_t size = start + step; size <= end; size += step) {
        uintptr_t old = ~(uintptr_t)buffer;
        buffer = realloc(buffer, size);
        CHECK(buffer != NULL);
        buffer[size - 1] = 1;
        copied += ~(uintptr_t)opaque(buffer) == old ? 0 : size - step;
    }
    release(buffer);
    return copied;
}

static void growth_is_linear(void) {
    size_t step = victim_size(), end = step < KIB ? 4 * MIB : 32 * MIB;
    release(allocate(1));
    size_t before = mapped_bytes();
    CHECK_AT_MOST("copied", grow(NULL, 0, step, end), 4 * end);
    CHECK_AT_MOST("mapped", growth(before, status_bytes("VmPeak:")), 6 * end + 16 * MIB);
}

/* There is no room for a mapping of twice the size. */
static void growth_under_a_limit_is_linear(void) {
    unsigned char *buffer = allocate(7 * MIB);
    leave_room(10 * MIB);
    CHECK_AT_MOST("copied", grow(buffer, 7 * MIB, 16 * KIB, 7 * MIB + 512 * KIB), 8 * MIB);
}

/* There is room for the old block and the new, and so none for the one before. */
static void growth_to_the_limit(void) {
    static void *volatile buffer;
    warm_up(100);
    leave_room(10 * MIB + 200 * KIB);
    for (size_t size = 4 * MIB; size <= 5 * MIB; size += 64 * KIB) {
        buffer = realloc(buffer, size);
        CHECK(buffer != NULL);
    }
}

/* Each round has the same contexts. */
static void regrowth_gets_parked_space(void) {
    for (size_t round = 0; round < opaque_size(10); round++) {
        grow(NULL, 0, 100 * KIB, MIB);
        if (round == 1) {
            leave_room(0);
        }
    }
}

/* The marker cannot open /proc for a while. */
static void failed_sweep_is_retried(void) {
    struct rlimit usual;
    CHECK(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max}) == 0);
    churn(30 * MIB);
    CHECK(sweeps() == 0 && setrlimit(RLIMIT_NOFILE, &usual) == 0);
    churn(200 * MIB);
    CHECK(sweeps() > 0);
}

MAIN(CASE(exhausted_again_and_again), CASE(another_size_gets_the_space), CASE(realloc_gets_parked_space),
     CASE(held_blocks_do_not_give_way), CASE(threads_share_a_limit), CASE(trim_sweeps), CASE(empty_heap_is_small),
     CASE(growth_is_linear), CASE(growth_under_a_limit_is_linear), CASE(regrowth_gets_parked_space),
     CASE(one_block_at_a_time), CASE(growth_to_the_limit), CASE(failed_sweep_is_retried))
