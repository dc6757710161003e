/* A failing new, caught as CAUGHT, in a program or with PLUGIN defined in a library. It names as little of the C++
 * runtime as it can, so that a static link leaves the rest out. */
#include <sys/resource.h>

#include <exception>
#include <new>

#include "testing.h"

static bool throws(size_t size) {
    try {
        opaque(operator new(opaque_size(size)));
    } catch (const CAUGHT &error) {
        return strcmp(error.what(), "std::bad_alloc") == 0;
    }
    return false;
}

#ifdef PLUGIN
extern "C" int work() {
#else
int main() {
#endif
    if (getenv("EXHAUST") != nullptr) {
        /* The loader needs memory for a library's first exception, on any allocator. */
        try {
            throw 0;
        } catch (int) {
        }
        struct rlimit limit = {mapped_bytes(), mapped_bytes()};
        CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
        for (size_t size = 64 * KIB; size > 0; size -= size / 32 + 1) {
            while (malloc(size) != nullptr) {
            }
        }
        CHECK(throws(100));
    }
    CHECK(throws(PTRDIFF_MAX) && operator new(opaque_size(PTRDIFF_MAX), std::nothrow) == nullptr);
    return 0;
}
