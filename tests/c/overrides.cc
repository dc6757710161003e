/* A program that replaces only the basic forms of new and delete.
 *
 * The standard has every other form call those. With HEADER they put a header before each block,
 * so a form that went straight to the heap would be caught; with NEW_ONLY or DELETE_ONLY half of
 * the pair is left to the library. */
#include <new>

#include "testing.h"

#pragma GCC diagnostic ignored "-Wsized-deallocation"

#ifdef HEADER
static const size_t header = 256;
#else
static const size_t header = 0;
#endif

static const std::align_val_t wide{256};
static size_t news, deletes;

#ifndef DELETE_ONLY
void *operator new(size_t size) {
    news++;
    /* Padded, as by a program that rounds sizes up. */
    return allocate(header + size + 8) + header;
}

void *operator new(size_t size, std::align_val_t alignment) {
    news++;
    return opaque(aligned_alloc(static_cast<size_t>(alignment), header + size + 8)) + header;
}
#endif

#ifndef NEW_ONLY
void operator delete(void *block) noexcept {
    deletes++;
    free(opaque(block) - header);
}

void operator delete(void *block, std::align_val_t) noexcept {
    deletes++;
    free(opaque(block) - header);
}
#endif

int main() {
    news = deletes = 0;
    operator delete(opaque(operator new(40)));
    operator delete(opaque(operator new(40)), 40);
    operator delete[](opaque(operator new[](40)));
    operator delete[](opaque(operator new[](40)), 40);
    operator delete(opaque(operator new(40, std::nothrow)), std::nothrow);
    operator delete[](opaque(operator new[](40, std::nothrow)), std::nothrow);
    operator delete(opaque(operator new(40, wide)), wide);
    operator delete(opaque(operator new(40, wide)), 40, wide);
    operator delete[](opaque(operator new[](40, wide)), wide);
    operator delete[](opaque(operator new[](40, wide)), 40, wide);
    operator delete(opaque(operator new(40, wide, std::nothrow)), wide, std::nothrow);
    operator delete[](opaque(operator new[](40, wide, std::nothrow)), wide, std::nothrow);
    say("news=%zu deletes=%zu", news, deletes);
    return 0;
}
