/* Guarded samples: what they catch, what they cost, and how they live with a program's own handler. */
#include <sys/resource.h>

#include "workload.h"

static volatile unsigned char sink;

/* Whether the block of `size` bytes starts or ends where a page does. Every sample does, and few others. */
static bool at_start(const unsigned char *block) {
    return (uintptr_t)block % page_size() == 0;
}

static bool at_end(const unsigned char *block, size_t size) {
    return (uintptr_t)(block + size) % page_size() == 0;
}

/* With sample=1. Half of all blocks will do, so 100 tries fail once in 10^30 runs. */
static unsigned char *placed(size_t size, bool is_at_end) {
    for (int i = 0; i < 100; i++) {
        unsigned char *block = allocate(size);
        if (is_at_end ? at_end(block, size) : at_start(block)) {
            return block;
        }
        release(block);
    }
    CHECK(false);
}

static void read_past_the_end(void) {
    sink = placed(48, true)[48];
}

static void write_before_the_start(void) {
    placed(48, false)[-1] = 1;
}

/* numbers[0] other blocks come and go in between. */
static void read_after_free(void) {
    unsigned char *block = allocate(48);
    release(block);
    for (size_t i = 0; i < numbers[0]; i++) {
        release(allocate(48));
    }
    sink = block[8];
}

/* The bytes between a block and its guard have a canary. */
static void write_into_the_slack(void) {
    unsigned char *block = allocate(41);
    block[41] = 0;
    release(block);
}

static void double_free(void) {
    unsigned char *block = allocate(48);
    release(block);
    release(block);
}

static void ignore_fault(int signal_number) {
    (void)signal_number;
}

/* A handler that is set after the start gets the program's own faults in silence, and is all that the program is told of. */
static void own_handler(void) {
    struct sigaction before;
    CHECK(sigaction(SIGSEGV, NULL, &before) == 0 && before.sa_handler == SIG_DFL && !(before.sa_flags & SA_SIGINFO));
    CHECK(signal(SIGSEGV, ignore_fault) == SIG_DFL && signal(SIGSEGV, SIG_DFL) == ignore_fault);
    catch_faults();
    CHECK(sigaction(SIGSEGV, NULL, &before) == 0 && before.sa_handler == leave_fault && !(before.sa_flags & SA_SIGINFO));
    unsigned char *page = map_memory(page_size(), MAP_PRIVATE);
    CHECK(mprotect(page, page_size(), PROT_NONE) == 0 && !readable(page));
    if (numbers[0]) {
        unsigned char *block = allocate(48);
        release(block);
        CHECK(!readable(block));
    }
}

/* Counts the blocks that cannot be read once they are freed, and the shortest and longest run between two. */
static void intervals(void) {
    size_t samples = 0, last = 0, shortest = SIZE_MAX, longest = 0;
    catch_faults();
    for (size_t i = 1; i <= numbers[0]; i++) {
        unsigned char *block = allocate(48);
        release(block);
        if (!readable(block)) {
            if (samples++ != 0) {
                shortest = i - last < shortest ? i - last : shortest;
                longest = i - last > longest ? i - last : longest;
            }
            last = i;
        }
    }
    say("samples=%zu shortest=%zu longest=%zu", samples, shortest, longest);
}

/* Many more blocks than the budget has room for, both live and freed. */
static void bounded(void) {
    enum { BLOCKS = 20000 };
    unsigned char **blocks = pointer_table(BLOCKS);
    warm_up(48);
    size_t mappings = mapping_count(), resident = resident_bytes();
    for (size_t i = 0; i < BLOCKS; i++) {
        release(allocate_filled(48, 1));
    }
    for (size_t i = 0; i < BLOCKS; i++) {
        blocks[i] = allocate_filled(48, 1);
    }
    /* Up to three each for 1,024 that are live, 2,048 that wait and 128 in quarantine. */
    CHECK_AT_MOST("mappings", growth(mappings, mapping_count()), 10000);
    CHECK_AT_MOST("resident", growth(resident, resident_bytes()), 1024 * page_size() + 8 * MIB);
}

/* The freed samples have 128 MiB of addresses, which a block needs. */
static void addresses_give_way(void) {
    struct rlimit limit = {192 * MIB, 192 * MIB};
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
    for (size_t i = 0; i < 5000; i++) {
        release(allocate(48));
    }
    release(allocate(128 * MIB));
}

static void correct_calls(void) {
    struct workload work = {.random_state = 1};
    struct block blocks[300] = {0};
    tour(&work);
    mix(&work, blocks, COUNT(blocks), 5000);
    free_blocks(blocks, COUNT(blocks));
}

/* The farthest that a run from any of many blocks gets before it meets a guard. */
static void farthest_guard(void) {
    size_t farthest = 0;
    catch_faults();
    for (size_t i = 0; i < 4 * MIB / numbers[0]; i++) {
        unsigned char *block = allocate(numbers[0]);
        size_t reach = 0;
        while (i % 16 == 0 && reach < 2 * MIB && readable(block + reach)) {
            reach += page_size();
        }
        farthest = reach > farthest ? reach : farthest;
    }
    say("farthest=%zu page=%zu", farthest, page_size());
}

MAIN(CASE(read_past_the_end), CASE(write_before_the_start), CASE(read_after_free), CASE(write_into_the_slack),
     CASE(double_free), CASE(own_handler), CASE(intervals), CASE(bounded), CASE(addresses_give_way),
     CASE(correct_calls), CASE(farthest_guard))
