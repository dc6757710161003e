/* One stale read, with its three lines marked. It is also a library, and needs nothing else. */
#include <stdlib.h>

static int *volatile kept;

int misuse(void) {
    kept = calloc(4, sizeof(int)); /* allocated */
    free(kept);                    /* freed */
    return kept[2];                /* noticed */
}

#ifndef LIBRARY
int main(void) { return misuse(); }
#endif
