/* For dynamically linked programs that need a sweep to free a certain block. */
#ifndef CLEAR_OF_4_GIB_H
#define CLEAR_OF_4_GIB_H

#include <sys/auxv.h>

#include "testing.h"

/* A small int that is stored over the low half of a dead pointer leaves a word that points just past a multiple of 4 GiB,
 * and a sweep holds the block that lies there. So a process that sweeps starts again until there is no such multiple
 * in the 2 GiB under the loader, where its mappings go. Under qemu it can neither do that nor complete a sweep. */
__attribute__((constructor)) static void restart_clear_of_4_gib(int argc __attribute__((unused)), char **argv) {
    const char *options = getenv("S2ALLOC_OPTIONS");
    bool sweeps = options != NULL && strstr(options, "sweep=on") != NULL && getenv("QEMU_SET_ENV") == NULL;
    if (sweeps && getauxval(AT_BASE) % (4 * GIB) < 2 * GIB) {
        CHECK(execv("/proc/self/exe", argv) == 0);
    }
}

#endif
