/* Faults whose reports must say who made them, and where. */
#include <sys/syscall.h>

#include "testing.h"

static void introduce(void) {
    say("process=%d thread=%ld", getpid(), syscall(SYS_gettid));
}

static void overflow(void) {
    introduce();
    unsigned char *block = allocate(24);
    block[24] = 'A';
    release(block);
    say("survived");
}

static void other_overflow(void) {
    unsigned char *block = allocate(24);
    block[24] = 'B';
    release(block);
    say("survived too");
}

static void *overflow_there(void *unused) {
    overflow();
    return unused;
}

static void in_thread(void) {
    join_thread(start_thread(overflow_there, NULL));
}

static void in_child(void) {
    pid_t child = fork();
    if (child == 0) {
        overflow();
    }
    wait_for(child);
}

static void repeated(void) {
    for (size_t i = 0; i < numbers[0]; i++) {
        other_overflow();
    }
}

MAIN(CASE(overflow), CASE(other_overflow), CASE(in_thread), CASE(in_child), CASE(repeated))
