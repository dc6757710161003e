/* A program that names no function of the allocator, so that a linker is tempted to drop it. */
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    (void)argv;
    size_t excess = argc > 1, capacity = 0;
    char *line = NULL, text[1000];
    memset(text, 'x', sizeof text);
    text[1] = '\n';

    FILE *input = fmemopen(text, sizeof text, "r");
    if (input == NULL || getline(&line, &capacity, input) != 2)
        return 1;
    memset(line, 'x', capacity + excess);
    /* The second line is longer, so libc reallocates the block. */
    return getline(&line, &capacity, input) == sizeof text - 2 ? 0 : 1;
}
