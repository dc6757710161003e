/* A library to preload that wraps libc's system calls, as tracers and fakeroot do.
 *
 * Such wrappers allocate, so an allocator that called one would recurse. These end the process
 * if their caller is s2alloc. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static void *real_function(const char *name, const void *caller) {
    Dl_info info;
    if (dladdr(caller, &info) && strstr(info.dli_fname, "libs2alloc") != NULL) {
        _Exit(99);
    }
    free(malloc(100));
    return dlsym(RTLD_NEXT, name);
}

/* All of these take their arguments, at most seven, as machine words. */
typedef long function(long, long, long, long, long, long, long);

#define WRAP(name)                                                                       \
    function wrap_##name __asm__(#name);                                                 \
    long wrap_##name(long a, long b, long c, long d, long e, long f, long g) {           \
        function *real = (function *)real_function(#name, __builtin_return_address(0)); \
        return real(a, b, c, d, e, f, g);                                                \
    }

WRAP(mmap)
WRAP(mmap64)
WRAP(munmap)
WRAP(mremap)
WRAP(mprotect)
WRAP(madvise)
WRAP(open)
WRAP(open64)
WRAP(openat)
WRAP(read)
WRAP(write)
WRAP(close)
WRAP(getrandom)
WRAP(getpid)
WRAP(syscall)
