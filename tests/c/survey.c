/* Looking at the whole heap: verify, the statistics, and the limit. */
#include <s2alloc.h>

#include "workload.h"

/* The library is preloaded. */
#pragma weak s2alloc_verify
#pragma weak s2alloc_stats

static s2alloc_stats_t figures(void) {
    s2alloc_stats_t stats;
    CHECK(s2alloc_stats(&stats, sizeof stats) == sizeof stats);
    return stats;
}

static void verify_counts_damage(void) {
    const size_t sizes[] = {1, 24, 5000, 64 * KIB, MIB};
    unsigned char *blocks[COUNT(sizes)];
    if (numbers[0]) {
        warm_up(48);
    }
    for (size_t i = 0; i < COUNT(sizes); i++) {
        blocks[i] = allocate_filled(sizes[i], 1);
    }
    unsigned char *freed = allocate(48);
    release(opaque(freed));
    CHECK(s2alloc_verify() == 0);
    freed[0] ^= 0x55;
    CHECK(s2alloc_verify() == 1);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        blocks[i][sizes[i]] = 0;
    }
    CHECK(s2alloc_verify() == COUNT(sizes));
}

static int workers_left;

/* Odd seeds mix every kind of call. Even ones reuse a few slots as fast as they can, with one size. */
static void *work_beside_verify(void *seed) {
    struct workload work = {.random_state = (uintptr_t)seed};
    struct block blocks[100] = {0};
    if ((uintptr_t)seed % 2) {
        mix(&work, blocks, COUNT(blocks), 15000);
        malloc_trim(0);
    } else {
        for (int i = 0; i < 300000; i++) {
            release(realloc(allocate_filled(40, 0xff), 41));
        }
    }
    free_blocks(blocks, COUNT(blocks));
    __atomic_fetch_sub(&workers_left, 1, __ATOMIC_RELEASE);
    return NULL;
}

static void verify_beside_threads(void) {
    pthread_t threads[4];
    workers_left = COUNT(threads);
    for (size_t i = 0; i < COUNT(threads); i++) {
        threads[i] = start_thread(work_beside_verify, (void *)i);
    }
    do {
        CHECK(s2alloc_verify() == 0);
        figures();
    } while (__atomic_load_n(&workers_left, __ATOMIC_ACQUIRE) > 0);
    for (size_t i = 0; i < COUNT(threads); i++) {
        join_thread(threads[i]);
    }
    CHECK(s2alloc_verify() == 0);
}

static pthread_barrier_t gate;

static void *overflow_and_wait(void *unused) {
    warm_up(24);
    allocate(24)[24] = 0;
    pthread_barrier_wait(&gate);
    pthread_barrier_wait(&gate);
    return unused;
}

static void verify_sees_other_threads(void) {
    pthread_barrier_init(&gate, NULL, 2);
    pthread_t thread = start_thread(overflow_and_wait, NULL);
    pthread_barrier_wait(&gate);
    CHECK(s2alloc_verify() == 1);
    pthread_barrier_wait(&gate);
    join_thread(thread);
}

enum { SMALL_COUNT = 20000, SMALL_SIZE = 1000, LARGE_COUNT = 10 };

static unsigned char **fill_heap(void) {
    unsigned char **blocks = pointer_table(SMALL_COUNT + LARGE_COUNT);
    for (size_t i = 0; i < SMALL_COUNT + LARGE_COUNT; i++) {
        blocks[i] = allocate_filled(i < SMALL_COUNT ? SMALL_SIZE : MIB, 1);
    }
    return blocks;
}

static void *empty_heap(void *blocks) {
    for (size_t i = 0; i < SMALL_COUNT + LARGE_COUNT; i++) {
        release(((unsigned char **)blocks)[i]);
    }
    return NULL;
}

static void live_figures(void) {
    /* libc keeps a block of its own for a thread, and reuses it for the next. */
    join_thread(start_thread(empty_heap, fill_heap()));
    s2alloc_stats_t before = figures();
    unsigned char **blocks = fill_heap();
    s2alloc_stats_t full = figures();
    CHECK(full.live_blocks - before.live_blocks == SMALL_COUNT + LARGE_COUNT);
    CHECK(full.live_bytes - before.live_bytes == SMALL_COUNT * SMALL_SIZE + LARGE_COUNT * MIB);
    CHECK(full.live_bytes <= full.resident_bytes && full.resident_bytes <= full.mapped_bytes);
    CHECK(full.guards >= SMALL_COUNT * SMALL_SIZE / MIB);
    join_thread(start_thread(empty_heap, blocks));
    CHECK(figures().live_blocks == before.live_blocks && figures().live_bytes == before.live_bytes);
}

enum { HANDS = 8, PARCEL = 600 };

/* Each wave of threads takes over the parcels of the wave before. */
static struct block parcels[HANDS][PARCEL];
static size_t wave;

/* Frees, resizes and allocates in a parcel that another thread filled, and then waits to be let go. Every third
 * thread makes too few calls to get a cache. */
static void *take_over(void *hand) {
    size_t number = wave * HANDS + (size_t)hand;
    struct workload work = {.random_state = number};
    struct block *parcel = parcels[((size_t)hand + wave) % HANDS];
    for (size_t i = 0; i < (number % 3 == 0 ? 10 : PARCEL); i++) {
        size_t size = random_size(&work), roll = random_below(&work, 4);
        if (roll < 2) {
            release(parcel[i].bytes);
            parcel[i] = roll == 0 ? (struct block){0} : (struct block){.bytes = allocate(size), .size = size};
        } else {
            /* A change of a few bytes is mostly made in place. */
            size = roll == 2 ? size : growth(4, parcel[i].size) + 1 + size % 8;
            parcel[i] = (struct block){.bytes = realloc(parcel[i].bytes, size), .size = size};
            CHECK(parcel[i].bytes != NULL);
        }
    }
    pthread_barrier_wait(&gate);
    pthread_barrier_wait(&gate);
    return NULL;
}

/* Both kinds of statistics must show the parcels, and `others` besides. */
static void check_parcels(s2alloc_stats_t others) {
    for (size_t i = 0; i < HANDS * PARCEL; i++) {
        const struct block *block = &parcels[i / PARCEL][i % PARCEL];
        others.live_blocks += block->bytes != NULL;
        others.live_bytes += block->size;
    }
    s2alloc_stats_t now = figures();
    struct mallinfo2 info = mallinfo2();
    CHECK(now.live_blocks == others.live_blocks && now.live_bytes == others.live_bytes);
    CHECK(info.uordblks + info.hblkhd == others.live_bytes && info.hblks == now.large_blocks);
    CHECK(info.arena == info.uordblks + info.fordblks && info.arena <= now.mapped_bytes);
    CHECK(info.ordblks <= now.mapped_bytes / 16);
}

/* The figures are checked while the threads wait, unless `others` is NULL. */
static void run_wave(const s2alloc_stats_t *others) {
    pthread_t threads[HANDS];
    for (size_t i = 0; i < HANDS; i++) {
        threads[i] = start_thread(take_over, (void *)i);
    }
    pthread_barrier_wait(&gate);
    if (others != NULL) {
        check_parcels(*others);
    }
    pthread_barrier_wait(&gate);
    for (size_t i = 0; i < HANDS; i++) {
        join_thread(threads[i]);
    }
    wave++;
}

static void free_parcels(void) {
    for (size_t i = 0; i < HANDS * PARCEL; i++) {
        release(parcels[i / PARCEL][i % PARCEL].bytes);
    }
    memset(parcels, 0, sizeof parcels);
}

static void figures_across_threads(void) {
    pthread_barrier_init(&gate, NULL, HANDS + 1);
    /* libc keeps a block of its own for each thread, and reuses it in the next wave. */
    run_wave(NULL);
    free_parcels();
    s2alloc_stats_t others = figures();
    while (wave < 12) {
        run_wave(&others);
        check_parcels(others);
        if (wave % 4 == 0) {
            malloc_trim(0);
            check_parcels(others);
        }
    }
    say("blocks=%zu asked=%zu", figures().live_blocks, figures().live_bytes);
    malloc_stats();
    free_parcels();
    check_parcels(others);
    CHECK(figures().large_blocks == others.large_blocks && figures().large_bytes == others.large_bytes);
}

static size_t distance(size_t one, size_t other) {
    return growth(one, other) + growth(other, one);
}

static void figures_beside_the_kernels(void) {
    release(allocate(1));
    size_t other_resident = resident_bytes() - figures().resident_bytes;
    size_t other_mapped = mapped_bytes() - figures().mapped_bytes;
    unsigned char **blocks = fill_heap();
    for (int round = 0; round < 2; round++) {
        CHECK_AT_MOST("resident_error", distance(resident_bytes(), other_resident + figures().resident_bytes), 3 * MIB);
        CHECK_AT_MOST("mapped_error", distance(mapped_bytes(), other_mapped + figures().mapped_bytes), MIB);
        if (round == 0) {
            empty_heap(blocks);
            malloc_trim(0);
        }
    }
}

static void denied_guards(void) {
    for (int i = 0; i < 100000; i++) {
        allocate(4000);
    }
    say("guards=%zu denied=%zu", figures().guards, figures().guards_denied);
}

static void fault_figures(void) {
    static char foreign[64];
    for (int i = 0; i < 100; i++) {
        unsigned char *block = allocate(24);
        block[24] = 0;
        release(block);
    }
    unsigned char *freed = allocate(48);
    release(opaque(freed));
    for (int i = 0; i < 30; i++) {
        release(opaque(freed));
    }
    freed[0] ^= 0x55;
    s2alloc_verify();
    for (int i = 0; i < 20; i++) {
        release(foreign + 16);
        free_sized(allocate(24), 23);
        free_sized(allocate(24), 25);
    }
    s2alloc_stats_t stats = figures();
    CHECK(stats.overflows == 100 && stats.double_frees == 30 && stats.writes_after_free == 1);
    CHECK(stats.invalid_frees == 20 && stats.wrong_sizes == 40);
}

static void callers_of_other_releases(void) {
    struct {
        s2alloc_stats_t stats;
        size_t later[4];
    } room;
    allocate(24);
    memset(&room, 0xee, sizeof room);
    size_t older = 2 * sizeof(size_t);
    CHECK(s2alloc_stats(&room.stats, older) == older && room.stats.live_bytes >= 24);
    CHECK(all_bytes_are((char *)&room + older, sizeof room - older, 0xee));
    CHECK(s2alloc_stats(&room.stats, sizeof room) == sizeof room.stats);
    CHECK(all_bytes_are(room.later, sizeof room.later, 0));
}

static void glibcs_figures(void) {
    struct mallinfo2 before = mallinfo2();
    unsigned char **blocks = fill_heap();
    struct mallinfo2 full = mallinfo2();
    CHECK(full.uordblks - before.uordblks == SMALL_COUNT * SMALL_SIZE);
    CHECK(full.hblks - before.hblks == LARGE_COUNT && full.hblkhd - before.hblkhd == LARGE_COUNT * MIB);
    CHECK(full.arena == full.uordblks + full.fordblks);

    /* Unbuffered, the stream allocates nothing. */
    setvbuf(stdout, NULL, _IONBF, 0);
    say("blocks=%zu asked=%zu", figures().live_blocks, figures().live_bytes);
    malloc_stats();
    CHECK(malloc_info(0, stdout) == 0 && malloc_info(1, stdout) != 0);
    empty_heap(blocks);
    CHECK(mallinfo2().uordblks == before.uordblks && mallinfo2().hblks == before.hblks);
}

static void exit_with_blocks(void) {
    fill_heap();
    say("blocks=%zu asked=%zu", figures().live_blocks, figures().live_bytes);
}

#define LIMIT (16 * MIB)

/* Allocates until that fails, then frees all. Returns the bytes that it got. */
static size_t exhaust(size_t size) {
    void *last = NULL;
    size_t bytes = 0;
    errno = 0;
    for (void **block; (block = malloc(size)) != NULL; last = block) {
        *block = last;
        bytes += size;
        CHECK(bytes <= LIMIT);
    }
    CHECK(errno == ENOMEM);
    while (last != NULL) {
        void *before = *(void **)last;
        free(last);
        last = before;
    }
    return bytes;
}

static void *exhaust_in_thread(void *size) {
    pthread_barrier_wait(&gate);
    return (void *)exhaust((uintptr_t)size);
}

/* Run with limit=16m. */
static void up_to_the_limit(void) {
    const size_t sizes[] = {200, 5000, 60 * KIB, 100 * KIB, MIB};
    size_t first = exhaust(sizes[0]);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        CHECK(exhaust(sizes[i]) > LIMIT / 2);
    }
    CHECK(calloc(1, LIMIT + 1) == NULL && aligned_alloc(4096, 2 * LIMIT) == NULL);
    unsigned char *block = allocate_filled(MIB, 7);
    CHECK(realloc(opaque(block), LIMIT + 1) == NULL && errno == ENOMEM && all_bytes_are(block, MIB, 7));
    block = realloc(realloc(block, 4 * MIB), 100 * KIB);
    CHECK(block != NULL);
    release(block);

    struct workload work = {.random_state = 3, .may_fail = true};
    tour(&work);
    CHECK(work.failures > 0 && exhaust(sizes[0]) == first);

    pthread_barrier_init(&gate, NULL, 2);
    pthread_t threads[] = {start_thread(exhaust_in_thread, (void *)200), start_thread(exhaust_in_thread, (void *)999)};
    join_thread(threads[0]);
    join_thread(threads[1]);
    CHECK_AT_MOST("lost", first - exhaust(sizes[0]), 4 * KIB);
}

MAIN(CASE(verify_counts_damage), CASE(verify_beside_threads), CASE(verify_sees_other_threads), CASE(live_figures),
     CASE(figures_across_threads), CASE(figures_beside_the_kernels), CASE(denied_guards), CASE(fault_figures),
     CASE(callers_of_other_releases), CASE(glibcs_figures), CASE(exit_with_blocks), CASE(up_to_the_limit))
