/* A program that brings its own malloc, or with PLUGIN defined, a library in a host whose malloc is libc's.
 * Blocks from one call go to another's, which works only if all of them use that one heap. */
#include <initializer_list>
#include <new>

#include "testing.h"

#pragma GCC diagnostic ignored "-Wmismatched-new-delete"

#ifndef PLUGIN
alignas(256) static char heap[MIB];
static size_t used;

extern "C" void *aligned_alloc(size_t alignment, size_t size) {
    CHECK(size != 0 && size % alignment == 0);
    used += (size + 255) / 256 * 256;
    return heap + used - (size + 255) / 256 * 256;
}
extern "C" void *malloc(size_t size) { return size == 0 ? nullptr : aligned_alloc(1, size); }
extern "C" void *calloc(size_t count, size_t size) { return malloc(count * size); }
extern "C" void *realloc(void *block, size_t size) { return block ? memmove(malloc(size), block, size) : malloc(size); }
extern "C" void free(void *block) { CHECK(block == nullptr || (size_t)((char *)block - heap) < used); }
#endif

#ifdef PLUGIN
extern "C" int work() {
#else
int main() {
#endif
    const std::align_val_t wide{256};
    free(reallocarray(opaque(strdup("text")), 10, 10));
    CHECK(reallocarray(nullptr, opaque_size(SIZE_MAX / 2), 4) == nullptr && errno == ENOMEM);
    for (size_t size : {0, 100}) {
        free(opaque(operator new(size)));
        free(opaque(operator new[](size, wide)));
    }
    operator delete(allocate(8));
    operator delete(allocate(8), 8);
    operator delete[](opaque(aligned_alloc(256, 256)), 256, wide);
    return 0;
}
