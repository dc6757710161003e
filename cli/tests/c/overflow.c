/* Overflows a block by one byte if it is given an argument. */
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    (void)argv;
    size_t size = 24, excess = argc > 1;
    char *block = malloc(size);
    memset(block, 'x', size + excess);
    free(block);
    return 0;
}
