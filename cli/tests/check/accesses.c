/* `accesses CASE` makes mistakes that change nothing, so only a guard can show them. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char *volatile block;
static volatile char sink;

static void each_once(void) {
    block = malloc(24); /* use after free: allocated */
    free(block);        /* use after free: freed */
    sink = block[8];    /* use after free: accessed */

    char copy[64];
    volatile size_t length = 40;
    block = malloc(24);          /* over-read: allocated */
    memcpy(copy, block, length); /* over-read: accessed */
    free(block);
}

/* Reads each of `count` blocks after it is freed. They are all live at once, and from one call. */
static void stale_reads(int count) {
    char **blocks = calloc(count, sizeof *blocks);
    for (int i = 0; i < count; i++) {
        blocks[i] = malloc(1 + i % 200);
    }
    for (int i = 0; i < count; i++) {
        free(block = blocks[i]);
        sink = block[0];
    }
    free(blocks);
}

int main(int argc, char **argv) {
    if (argc == 1) {
        each_once();
    } else if (strcmp(argv[1], "past-the-end") == 0) {
        block = malloc(32);
        sink = block[32]; /* past the end */
        free(block);
    } else if (strcmp(argv[1], "one-shot-handler") == 0) {
        sigaction(SIGSEGV, &(struct sigaction){.sa_handler = _exit, .sa_flags = SA_RESETHAND}, NULL);
        stale_reads(3);
    } else if (strcmp(argv[1], "raw-fork") == 0) {
        int status;
        block = malloc(5);
        pid_t child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
        free(block);
        if (child == 0) {
            _exit(0);
        }
        if (wait(&status) != child || status != 0) {
            return 1;
        }
    } else {
        stale_reads(atoi(argv[1]));
    }
    puts("done");
    return 0;
}
