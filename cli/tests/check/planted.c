/* Three planted bugs. A comment names each line that a report must lead to. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SEPARATE __attribute__((noinline)) static

/* Keeps the compiler from seeing the bugs, and from turning a last call into a jump. */
static inline char *hide(char *pointer) {
    __asm__ volatile("" : "+r"(pointer) : : "memory");
    return pointer;
}

SEPARATE void overflow(const char *name) {
    char *copy = malloc(strlen(name)); /* overflow: allocated */
    strcpy(hide(copy), name); /* overflow: accessed */
    free(copy);               /* overflow: noticed */
    hide(NULL);
}

SEPARATE void double_free(void) {
    char *block = malloc(40); /* double free: allocated */
    char *alias = hide(block);
    free(block); /* double free: freed */
    free(alias); /* double free: noticed */
    hide(NULL);
}

SEPARATE void write_after_free(void) {
    char *block = malloc(100); /* write after free: allocated */
    char *alias = hide(block);
    free(block); /* write after free: freed */
    /* A plain store could equal the byte of a mark. */
    alias[8] ^= 'x'; /* write after free: accessed */
    hide(alias);
}

int main(void) {
    overflow("a name");
    double_free();
    write_after_free();
    puts("done");
    return 0;
}
