/* Guarantees that a program can see for itself, and survive: `observe CASE SIZE WARM`.
 *
 * tests/guarantees/rust_observe.rs is its twin. */
#include "testing.h"

#define SIZE numbers[0]
#define WARM numbers[1]

enum { SECRET = 0x5a };

/* How many blocks of SIZE make about `bytes` of heap, and at least `least`. */
static size_t blocks_in(size_t bytes, size_t least) {
    size_t count = bytes / (SIZE + 16);
    return count > least ? count : least;
}

static void correct_use(void) {
    unsigned char *block = allocate_filled(SIZE, 0xff);
    block = realloc(block, SIZE + 1);
    CHECK(block != NULL && all_bytes_are(block, SIZE, 0xff));
    block[SIZE] = 0;
    free_sized(block, SIZE + 1);
    free_aligned_sized(aligned_alloc(64, SIZE), 64, SIZE);
}

/* Prints the most bytes that were not zero in any freed block. */
static void freed_contents(void) {
    size_t most = 0;
    for (int round = 0; round < 200; round++) {
        unsigned char *block = allocate_filled(SIZE, SECRET);
        release(block);
        size_t left = 0;
        for (size_t i = 0; i < SIZE; i++) {
            left += block[i] != 0;
        }
        most = left > most ? left : most;
    }
    say("nonzero=%zu", most);
}

static void new_blocks_are_zero(void) {
    size_t count = blocks_in(256 * KIB, 8);
    unsigned char **blocks = pointer_table(count);
    for (int round = 0; round < 4; round++) {
        for (size_t i = 0; i < count; i++) {
            blocks[i] = allocate(SIZE);
            CHECK(all_bytes_are(blocks[i], SIZE, 0));
            memset(blocks[i], SECRET, SIZE);
        }
        for (size_t i = 0; i < count; i++) {
            free(blocks[i]);
        }
    }
}

/* Neither the bytes given up nor the old canary show when a block grows again. */
static void regrown_bytes_are_zero(void) {
    const size_t cuts[] = {1, 9, SIZE / 16, SIZE / 2};
    for (size_t i = 0; i < 4 * COUNT(cuts); i++) {
        size_t cut = cuts[i % COUNT(cuts)];
        size_t kept = cut < SIZE ? SIZE - cut : 1;
        unsigned char *block = realloc(allocate_filled(SIZE, SECRET), kept);
        block = realloc(block, SIZE + cut);
        CHECK(block != NULL && all_bytes_are(block, kept, SECRET));
        CHECK(all_bytes_are(block + kept, SIZE + cut - kept, 0));
        free(block);
    }
}

/* The bytes that can be read from `start` on, in one direction. Stops looking at 2 MiB. */
static size_t readable_run(const unsigned char *start, bool forwards) {
    uintptr_t page = page_size();
    uintptr_t from = (uintptr_t)start;
    uintptr_t at = from & ~(page - 1);
    size_t run = 0;
    while (run < 2 * MIB && readable((unsigned char *)at)) {
        run = forwards ? at + page - from : from - at;
        at = forwards ? at + page : at - page;
    }
    return run;
}

/* Prints the longest run from any block of a heap that is many times 1 MiB. */
static void distance_to_guard(void) {
    size_t count = blocks_in(8 * MIB, 16);
    unsigned char **blocks = pointer_table(count);
    for (size_t i = 0; i < count; i++) {
        blocks[i] = allocate(SIZE);
    }
    catch_faults();
    size_t longest = 0;
    for (size_t i = 0; i < count; i += count / 128 + 1) {
        size_t after = readable_run(blocks[i] + SIZE, true);
        size_t before = readable_run(blocks[i], false);
        longest = after > longest ? after : longest;
        longest = before > longest ? before : longest;
    }
    say("distance=%zu", longest);
}

static void freed_block_is_not_next(void) {
    unsigned char *block = allocate(SIZE);
    for (int round = 0; round < 2000; round++) {
        release(block);
        unsigned char *next = allocate(SIZE);
        CHECK(!overlap(block, next, SIZE));
        block = next;
    }
}

static void scribble(unsigned char *start, size_t length, const void *target) {
    for (size_t i = 0; i < length; i++) {
        if (readable(start + i)) {
            start[i] = (unsigned char)((uintptr_t)target >> (uintptr_t)(start + i) % 8 * 8);
        }
    }
}

/* Writes a pointer over the ends of live and freed blocks and all around them, where other
 * allocators keep sizes and lists. Needs `on_error=log`. */
static void heap_survives_scribbling(void) {
    enum { BLOCKS = 32, REACH = 64 };
    static _Alignas(16) unsigned char target[64];
    unsigned char *blocks[BLOCKS];
    catch_faults();
    for (size_t i = 0; i < BLOCKS; i++) {
        blocks[i] = allocate(SIZE);
    }
    for (size_t i = 1; i < BLOCKS; i += 2) {
        release(blocks[i]);
    }
    for (size_t i = 0; i < BLOCKS; i++) {
        scribble(blocks[i] - REACH, 2 * REACH, target);
        scribble(blocks[i] + SIZE - REACH, 2 * REACH, target);
    }
    signal(SIGSEGV, SIG_DFL);
    for (int round = 0; round < 300; round++) {
        unsigned char *fresh = allocate(SIZE);
        CHECK(!overlap(fresh, target, SIZE) && malloc_usable_size(fresh) == SIZE);
        for (size_t i = 0; i < BLOCKS; i += 2) {
            CHECK(!overlap(fresh, blocks[i], SIZE) && malloc_usable_size(blocks[i]) == SIZE);
        }
    }
}

/* Forks 384 children from one state, and prints how many different blocks they got next. */
static void next_block_outcomes(void) {
    enum { CHILDREN = 384 };
    uintptr_t *next = map_memory(CHILDREN * sizeof *next, MAP_SHARED);
    if (WARM) {
        warm_up(SIZE);
    }
    release(allocate(SIZE));
    for (size_t i = 0; i < CHILDREN; i++) {
        pid_t child = fork();
        if (child == 0) {
            next[i] = (uintptr_t)allocate(SIZE);
            _exit(0);
        }
        CHECK(wait_for(child) == 0);
    }
    qsort(next, CHILDREN, sizeof *next, by_address);
    size_t outcomes = 1;
    for (size_t i = 1; i < CHILDREN; i++) {
        outcomes += next[i] != next[i - 1];
    }
    say("outcomes=%zu", outcomes);
}

/* Overflows every size up to 600, and those around each multiple of 512 up to 128 KiB, each in a
 * child that must abort. */
static void overflow_every_size(void) {
    size_t caught = 0;
    for (size_t size = 0; size <= 128 * KIB + 1; size++) {
        if (size > 600 && (size + 1) % 512 > 2) {
            continue;
        }
        unsigned char *block = allocate(size);
        pid_t child = fork();
        if (child == 0) {
            block[size] = (unsigned char)(size % 128);
            release(block);
            _exit(0);
        }
        int status = wait_for(child);
        CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
        free(block);
        caught++;
    }
    say("caught=%zu", caught);
}

MAIN(CASE(correct_use), CASE(freed_contents), CASE(new_blocks_are_zero),
     CASE(regrown_bytes_are_zero), CASE(distance_to_guard), CASE(freed_block_is_not_next),
     CASE(heap_survives_scribbling), CASE(next_block_outcomes), CASE(overflow_every_size))
