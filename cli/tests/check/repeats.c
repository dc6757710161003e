/* `repeats TIMES [END]` overflows a block TIMES times, from under a recursion of varying depth.
 * With END it then takes no orderly exit: it is killed, or says "ready" and waits for a signal. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile int calls;

__attribute__((noinline)) static void overflow(int depth) {
    if (depth > 0) {
        overflow(depth - 1);
    } else {
        char *volatile block = malloc(10);
        block[10] = 0;
        free(block);
    }
    calls++;
}

int main(int argc, char **argv) {
    for (int i = 0; i < atoi(argv[1]); i++) {
        overflow(5 + i % 7);
    }
    if (argc > 2 && strcmp(argv[2], "kill") == 0) {
        raise(SIGKILL);
    } else if (argc > 2) {
        puts("ready");
        fflush(stdout);
        sleep(300);
    }
    return 0;
}
