/* `signals NUMBER` says "ready", and at SIGRTMIN + 4 exits with the number of those signals that it has got.
 * Of signals that are pending together, the lowest comes first. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile sig_atomic_t got, ending;

static void note(int number) {
    *(number == SIGRTMIN + 4 ? &ending : &got) += 1;
}

int main(int argc, char **argv) {
    signal(atoi(argv[argc - 1]), note);
    signal(SIGRTMIN + 4, note);
    puts("ready");
    fflush(stdout);
    for (int naps = 0; !ending && naps < 30000; naps++) {
        usleep(10000);
    }
    return got;
}
