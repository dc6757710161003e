/* A library to preload over glibc. For each allocation it notes the context that contexts=on would
 * see, and a hash of the whole call path, in the file CALL_PATHS. When that is full, the program ends. */
#include <execinfo.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define MOST_FRAMES 1024

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);

struct note {
    uint64_t site;
    uint64_t stack; /* stands for both the thread and the depth; or is the path word */
    uint64_t path;
};

static struct note *notes;
static size_t room, used;
static __thread __attribute__((tls_model("initial-exec"))) bool is_noting;
/* Stays 0 unless the program was built by `s2alloc cc`. */
__thread __attribute__((tls_model("initial-exec"))) uint64_t __s2alloc_path_v1;

__attribute__((constructor)) static void start(void) {
    const char *name = getenv("CALL_PATHS");
    int file = name == NULL ? -1 : open(name, O_RDWR);
    if (file < 0) {
        abort();
    }
    size_t bytes = (size_t)lseek(file, 0, SEEK_END);
    void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED) {
        abort();
    }
    close(file);
    unsetenv("LD_PRELOAD"); /* children would write over our notes */
    room = bytes / sizeof *notes;
    notes = mapped;
}

static void note(void *site, void *stack) {
    if (notes == NULL || is_noting) {
        return;
    }
    is_noting = true; /* backtrace allocates at first */
    void *frames[MOST_FRAMES];
    uint64_t path = 0;
    for (int i = backtrace(frames, MOST_FRAMES); i-- > 0;) {
        path = (path ^ path >> 29 ^ (uintptr_t)frames[i]) * 0x9e3779b97f4a7c15;
    }
    size_t index = __atomic_fetch_add(&used, 1, __ATOMIC_RELAXED);
    if (index >= room) {
        _exit(0);
    }
    uint64_t word = __s2alloc_path_v1;
    notes[index] = (struct note){(uintptr_t)site, word != 0 ? word : (uintptr_t)stack, path};
    is_noting = false;
}

#define NOTED(call) (note(__builtin_return_address(0), __builtin_frame_address(0)), call)

void *malloc(size_t size) {
    return NOTED(__libc_malloc(size));
}

void *calloc(size_t count, size_t size) {
    return NOTED(__libc_calloc(count, size));
}

void *realloc(void *block, size_t size) {
    return NOTED(__libc_realloc(block, size));
}

/* s2alloc replaces new and new[], so it sees their callers. */
void *_Znwm(size_t size) {
    return NOTED(__libc_malloc(size));
}

void *_Znam(size_t size) {
    return NOTED(__libc_malloc(size));
}
