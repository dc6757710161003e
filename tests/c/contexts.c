/* Whose memory goes to whom, and mistakes made within a context. The first number is a block size. */
#include "ledger.h"

#pragma weak s2alloc_malloc_in
#pragma weak s2alloc_verify

#define LARGEST_SMALL (64 * KIB)

__attribute__((always_inline)) static inline void *with_posix_memalign(size_t size) {
    void *block;
    return posix_memalign(&block, 64, size) == 0 ? block : NULL;
}

TWIN_SITES(plain, malloc(size))
TWIN_SITES(zeroed, calloc(1, size))
TWIN_SITES(from_null, realloc(opaque(NULL), size))
TWIN_SITES(grown, realloc(malloc(1), size))
TWIN_SITES(grown_array, reallocarray(malloc(1), 1, size))
TWIN_SITES(aligned, aligned_alloc(32, size))
TWIN_SITES(old_aligned, memalign(32, size))
TWIN_SITES(posix_aligned, with_posix_memalign(size))
TWIN_SITES(paged, valloc(size))

static size_t rounds_for(size_t size) {
    return size > LARGEST_SMALL ? 100 : 400;
}

static void sites_and_depths(void) {
    static const site sites[] = {TWINS(plain),       TWINS(zeroed),        TWINS(from_null),
                                 TWINS(grown),       TWINS(grown_array),   TWINS(aligned),
                                 TWINS(old_aligned), TWINS(posix_aligned), TWINS(paged)};
    size_t size = numbers[0], rounds = rounds_for(size);
    for (size_t round = 0; round < rounds; round++) {
        for (size_t owner = 0; owner < 2 * COUNT(sites); owner++) {
            release(note(at_depth(owner % 2, sites[owner / 2], size), size, owner));
        }
        sweep_now_and_then(round, rounds);
    }
    close_ledger();
}

/* Each context's first block gets an owner of its own, so any reuse of it counts as a crossing. */
static void first_blocks(void) {
    size_t size = numbers[0], rounds = 400, depths = 50;
    for (size_t round = 0; round < rounds; round++) {
        for (size_t depth = 0; depth < depths; depth++) {
            release(note(at_depth(depth, plain_one, size), size, round == 0 ? depth + 1 : 0));
        }
        sweep_now_and_then(round, rounds);
    }
    close_ledger();
}

/* Threads take turns at one site and depth, and each frees all that the last allocated. Slots go home to their arena,
 * so without contexts only threads that share one are sure to get each other's: there must be more threads than arenas. */
enum { MOST_TAKERS = 17 };
static size_t takers;
static pthread_barrier_t turn;
static void *parcel[100];

static void *take_turns(void *argument) {
    size_t me = (size_t)argument, size = numbers[0], rounds = rounds_for(size) / 2;
    for (size_t round = 0; round < rounds; round++) {
        for (size_t i = 0; round % takers == me && i < COUNT(parcel); i++) {
            release(parcel[i]);
            parcel[i] = note(plain_one(size), size, me);
        }
        if (round % takers == me) {
            sweep_now_and_then(round, rounds / 4);
        }
        pthread_barrier_wait(&turn);
    }
    return NULL;
}

static void threads(void) {
    pthread_t all[MOST_TAKERS];
    takers = numbers[0] <= LARGEST_SMALL ? MOST_TAKERS : 2;
    CHECK(pthread_barrier_init(&turn, NULL, (unsigned)takers) == 0);
    for (size_t i = 0; i < takers; i++) {
        all[i] = start_thread(take_turns, (void *)i);
    }
    for (size_t i = 0; i < takers; i++) {
        join_thread(all[i]);
    }
    close_ledger();
}

/* Names from one site and depth, beside plain malloc. Some blocks have come through realloc. */
static void names(void) {
    static const uint64_t chosen[] = {0, 1, (uint64_t)1 << 32, (uint64_t)1 << 63, UINT64_MAX};
    size_t size = numbers[0], rounds = 4 * rounds_for(size);
    for (size_t round = 0; round < rounds; round++) {
        for (size_t owner = 0; owner < COUNT(chosen); owner++) {
            void *block = s2alloc_malloc_in(chosen[owner], round % 2 ? size : 1);
            release(note(round % 2 ? block : realloc(block, size), size, owner));
        }
        /* A name's new mapping may lie where a plain large block once did. */
        if (size <= LARGEST_SMALL) {
            release(note(malloc(size), size, COUNT(chosen)));
        }
        sweep_now_and_then(round, rounds);
    }
    close_ledger();
}

static void plain_large_blocks_after_named_ones(void) {
    size_t size = numbers[0];
    for (size_t i = 0; i < 3000; i++) {
        release(i < 1000 ? note(s2alloc_malloc_in(1, size), size, 1) : note(malloc(size), size, 0));
        sweep_now_and_then(i, 3000);
        if (i == 1000) {
            malloc_trim(0);
        }
    }
    close_ledger();
}

/* Memory that one context has emptied and the system has taken back still serves no other. */
static void after_trimming(void) {
    size_t count = 20000;
    unsigned char **blocks = pointer_table(count);
    for (size_t owner = 0; owner < 4; owner++) {
        size_t size = numbers[0] << owner / 2;
        for (size_t i = 0; i < count; i++) {
            blocks[i] = note(at_depth(owner, plain_one, size), size, owner);
        }
        for (size_t i = 0; i < count; i++) {
            release(blocks[i]);
            blocks[i] = NULL;
        }
        s2alloc_sweep();
        malloc_trim(0);
    }
    close_ledger();
}

static void impossible_named_size(void) {
    errno = 0;
    CHECK(s2alloc_malloc_in(1, opaque_size(SIZE_MAX)) == NULL && errno == ENOMEM);
    void *empty = s2alloc_malloc_in(1, 0);
    CHECK(empty != NULL);
    free(empty);
}

/* Makes `mistake` with one block of a context, and goes on using the context. The second number
 * says which block, and the third whether the context is named. */
static void within_context(void (*mistake)(unsigned char *block, size_t size)) {
    size_t size = numbers[0];
    for (size_t i = 0; i < numbers[1] + 20000; i++) {
        unsigned char *block = numbers[2] ? s2alloc_malloc_in(7, size) : plain_one(size);
        if (i == numbers[1]) {
            say("block=%p", (void *)block);
            mistake(block, size);
        } else {
            release(block);
        }
    }
}

static void write_past_end(unsigned char *block, size_t size) {
    block[size] ^= 0x55;
    release(block);
}

static void free_twice(unsigned char *block, size_t size) {
    (void)size;
    release(block);
    release(block);
}

static void free_inside(unsigned char *block, size_t size) {
    release(block + size / 2);
}

static void write_when_freed(unsigned char *block, size_t size) {
    release(block);
    memset(block, 'x', size);
}

static void overflow(void) {
    within_context(write_past_end);
}

static void double_free(void) {
    within_context(free_twice);
}

static void invalid_free(void) {
    within_context(free_inside);
}

static void write_after_free(void) {
    warm_up(16); /* a thread's first calls use the shared contexts, which it then leaves behind */
    within_context(write_when_freed);
}

/* No allocation will look at this slot again. The second number says whether its context is named. */
static void write_after_free_of_first_block(void) {
    write_when_freed(numbers[1] ? s2alloc_malloc_in(7, numbers[0]) : plain_one(numbers[0]), numbers[0]);
    warm_up(numbers[0]);
    CHECK(s2alloc_verify() == 1);
}

MAIN(CASE(sites_and_depths), CASE(first_blocks), CASE(threads), CASE(names),
     CASE(plain_large_blocks_after_named_ones), CASE(after_trimming), CASE(impossible_named_size), CASE(overflow),
     CASE(double_free), CASE(invalid_free), CASE(write_after_free), CASE(write_after_free_of_first_block))
