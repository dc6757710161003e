/* A program with a heap of its own, which frees through the functions that it has not replaced. */
#include "testing.h"

void sdallocx(void *block, size_t size, int flags) __attribute__((weak));

static _Alignas(16) char heap[MIB];
static size_t used, frees;

void *malloc(size_t size) {
    void *block = heap + used;
    used += (size + 16) / 16 * 16;
    return block;
}

void *calloc(size_t count, size_t size) {
    return malloc(count * size);
}

void *realloc(void *block, size_t size) {
    return block ? memmove(malloc(size), block, size) : malloc(size);
}

void free(void *block) {
    frees += block != NULL;
}

int main(void) {
    size_t before = frees;
    free_sized(allocate(24), 24);
    free_aligned_sized(allocate(32), 16, 32);
    sdallocx(allocate(24), 24, 0);
    CHECK(opaque_size(*(volatile size_t *)&frees) == before + 3);
}
