/* Keeps a process busy with a steady live heap, and fails if it grows: `soak SECONDS`.
 *
 * The run has twenty periods. The first five fill caches and quarantines; the last five are
 * compared with the second five. */
#include <time.h>

#include "crowd.h"

enum { PERIODS = 20, QUARTER = PERIODS / 4, THREADS_AT_A_GO = 2 * WORKERS };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Samples wander, so growth is when even the lowest late one is well over the highest early one. */
static void check_steady(const char *name, const size_t *samples, size_t slack) {
    size_t early = 0, late = SIZE_MAX;
    for (size_t i = 0; i < QUARTER; i++) {
        early = samples[QUARTER + i] > early ? samples[QUARTER + i] : early;
        late = samples[3 * QUARTER + i] < late ? samples[3 * QUARTER + i] : late;
    }
    CHECK_AT_MOST(name, late, early + early / 10 + slack);
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    double seconds = atof(argv[1]);

    struct workload work = {.random_state = 1};
    size_t resident[PERIODS], mapped[PERIODS], mappings[PERIODS];
    size_t threads = 0;
    /* Work rather than time, so that a slow machine is as warm as a fast one. */
    run_crowd(&work, 10 * THREADS_AT_A_GO);

    double start = now();
    say("seconds  threads  resident KiB  mapped KiB  mappings");
    for (int period = 0; period < PERIODS; period++) {
        do {
            run_crowd(&work, THREADS_AT_A_GO);
            threads += THREADS_AT_A_GO;
        } while (now() - start < seconds * (period + 1) / PERIODS);
        resident[period] = resident_bytes();
        mapped[period] = mapped_bytes();
        mappings[period] = mapping_count();
        say("%7.1f %8zu %13zu %11zu %9zu", now() - start, threads, resident[period] / KIB,
            mapped[period] / KIB, mappings[period]);
    }
    check_steady("resident", resident, 8 * MIB);
    check_steady("mapped", mapped, 64 * MIB);
    check_steady("mappings", mappings, 64);
    free_blocks(shared_blocks, SHARED_BLOCKS);
    return 0;
}
