// What the programs that are read from outside share. None of it allocates.
#include <sys/prctl.h>

#include "testing.h"

// Waits for a byte of input, and answers whether there was one.
static inline bool await_input(void) {
    char byte;
    return read(STDIN_FILENO, &byte, 1) == 1;
}

// Lets the reader in, even under Yama, and tells the test.
static inline void announce(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    CHECK(write(STDOUT_FILENO, "ready\n", 6) == 6);
}

// Stands still until the input ends.
static inline void pose(void) {
    announce();
    while (await_input()) {}
}
