/* A program that includes the installed header and calls malloc itself. */
#include <s2alloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    (void)argv;
    size_t size = 24, excess = argc > 1;
    char *block = malloc(size);
    if (block == NULL)
        return 1;
    memset(block, 'x', size + excess);
    free(block);
    puts(s2alloc_version());
    return 0;
}
