/* `shop TIMES` overflows a block TIMES times, and then frees one twice. */
#include <stdlib.h>

static char *volatile block;

static void overflow(void) {
    block = malloc(10); /* overflow: allocated */
    block[10] = 0;
    free(block); /* overflow: noticed */
}

int main(int argc, char **argv) {
    for (int i = 0; i < atoi(argv[argc - 1]); i++) {
        overflow();
    }
    block = malloc(40); /* double free: allocated */
    free(block);        /* double free: freed */
    free(block);        /* double free: noticed */
    return 0;
}
