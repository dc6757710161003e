/* Measures what each tunable defence does to the heap: `defences CASE SIZE [INDEX]`. */
#include "testing.h"

#define SIZE numbers[0]
#define INDEX numbers[1]

static unsigned char **sorted_blocks(size_t count, bool keep) {
    unsigned char **blocks = pointer_table(count);
    for (size_t i = 0; i < count; i++) {
        blocks[i] = allocate(SIZE);
        if (!keep) {
            release(blocks[i]);
        }
    }
    qsort(blocks, count, sizeof *blocks, by_address);
    return blocks;
}

/* Allocates and frees one block over and over. Prints how many slots served it, and the most
 * places at which it started in one slot. */
static void slots_and_offsets(void) {
    enum { ROUNDS = 50000 };
    warm_up(SIZE);
    unsigned char **blocks = sorted_blocks(ROUNDS, false);
    size_t slots = 1, offsets = 1, most_offsets = 1;
    for (size_t i = 1; i < ROUNDS; i++) {
        if (!overlap(blocks[i - 1], blocks[i], SIZE)) {
            slots++;
            offsets = 1;
        } else if (blocks[i - 1] != blocks[i] && ++offsets > most_offsets) {
            most_offsets = offsets;
        }
    }
    say("slots=%zu offsets=%zu", slots, most_offsets);
}

/* Slots join the window in address order, and each then waits for as many picks as the window is wide, on average.
 * Prints the median of the picks between one slot's and its neighbour's, which is 0.69 of that. */
static void window_width(void) {
    enum { BLOCKS = 20000 };
    static struct { uintptr_t address, turn; } picks[BLOCKS];
    static uintptr_t gaps[BLOCKS - 1];
    for (size_t i = 0; i < BLOCKS; i++) {
        picks[i].address = (uintptr_t)allocate(SIZE);
        picks[i].turn = i;
    }
    qsort(picks, BLOCKS, sizeof *picks, by_address);
    for (size_t i = 0; i < COUNT(gaps); i++) {
        gaps[i] = (uintptr_t)labs((long)(picks[i].turn - picks[i + 1].turn));
    }
    qsort(gaps, COUNT(gaps), sizeof *gaps, by_address);
    say("gap=%zu", (size_t)gaps[COUNT(gaps) / 2]);
}

/* Prints the fewest other frees between a block's free and the reuse of its slot. */
static void reuse_delay(void) {
    static unsigned char *history[4000];
    size_t fewest = COUNT(history);
    warm_up(SIZE);
    for (size_t i = 0; i < COUNT(history); i++) {
        history[i] = allocate(SIZE);
        for (size_t between = 0; between < i && between < fewest; between++) {
            if (overlap(history[i], history[i - 1 - between], SIZE)) {
                fewest = between;
            }
        }
        release(history[i]);
    }
    say("delay=%zu", fewest);
}

/* With no later free, a block stays in quarantine, where only a patrol can find the damage. */
static void damage_in_quarantine(void) {
    warm_up(SIZE);
    unsigned char *block = allocate(SIZE);
    release(block);
    memset(block, 'A', SIZE);
    for (int i = 0; i < 20000; i++) {
        CHECK(!overlap(allocate(SIZE), block, SIZE));
    }
}

/* In each of 400 children, damages byte INDEX of a freed block. Prints the mean number of
 * allocations until the report. */
static void allocations_until_report(void) {
    enum { TRIALS = 400 };
    volatile size_t *allocations = map_memory(sizeof *allocations, MAP_SHARED);
    for (int i = 0; i < 10; i++) {
        warm_up(SIZE);
    }
    for (int trial = 0; trial < TRIALS; trial++) {
        pid_t child = fork();
        if (child == 0) {
            unsigned char *block = allocate(SIZE);
            release(block);
            block[INDEX] ^= 0x41;
            for (int i = 0; i < 100000; i++) {
                ++*allocations;
                release(allocate(SIZE));
            }
            _exit(0);
        }
        int status = wait_for(child);
        CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    }
    say("allocations=%zu", *allocations / TRIALS);
}

/* Prints the pages on which 50,000 live blocks start, and the guards in the gaps between them. */
static void layout(void) {
    enum { BLOCKS = 50000 };
    unsigned char **blocks = sorted_blocks(BLOCKS, true);
    size_t page = page_size(), pages = 1, guards = 0;
    catch_faults();
    for (size_t i = 1; i < BLOCKS; i++) {
        uintptr_t previous = (uintptr_t)blocks[i - 1] / page;
        uintptr_t current = (uintptr_t)blocks[i] / page;
        pages += current != previous;
        guards += current > previous + 1 && !readable((unsigned char *)((previous + 1) * page));
    }
    say("pages=%zu guards=%zu", pages, guards);
}

/* Allocates two sizes in turn. Prints how often the size changes along the address space. */
static void interleaving(void) {
    enum { BLOCKS = 40000 };
    unsigned char **blocks = pointer_table(BLOCKS);
    for (size_t i = 0; i < BLOCKS; i++) {
        blocks[i] = allocate(i % 2 ? SIZE : INDEX);
    }
    qsort(blocks, BLOCKS, sizeof *blocks, by_address);
    size_t changes = 0;
    for (size_t i = 1; i < BLOCKS; i++) {
        changes += malloc_usable_size(blocks[i]) != malloc_usable_size(blocks[i - 1]);
    }
    say("changes=%zu", changes);
}

/* Prints how many of 256 live blocks have a canary that starts unlike all before it. */
static void canaries(void) {
    bool seen[256] = {false};
    size_t different = 0;
    for (int i = 0; i < 256; i++) {
        unsigned char first = allocate(SIZE)[SIZE];
        CHECK(first >= 0x80);
        different += !seen[first];
        seen[first] = true;
    }
    say("different=%zu", different);
}

static unsigned char *contested;
static _Atomic int arrived;

static void *free_contested(void *unused) {
    warm_up(SIZE);
    arrived++;
    while (arrived < 2) {
    }
    release(contested);
    return unused;
}

/* Two threads free one block as nearly at once as they can. */
static void racing_double_free(void) {
    contested = allocate_filled(SIZE, 'x');
    pthread_t other = start_thread(free_contested, NULL);
    free_contested(NULL);
    join_thread(other);
}

MAIN(CASE(slots_and_offsets), CASE(window_width), CASE(reuse_delay), CASE(damage_in_quarantine),
     CASE(allocations_until_report), CASE(layout), CASE(interleaving), CASE(canaries),
     CASE(racing_double_free))
