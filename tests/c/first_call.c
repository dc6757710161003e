/* Makes the process's first heap call in an awkward place: `first_call WHEN WHAT`.
 *
 * WHEN is `preinit` (before any constructor), `main`, `thread` or `exit`. Afterwards the program
 * forks, and frees a block twice. */
#include <dlfcn.h>

#include "workload.h"

static const char *when, *what;

static void do_nothing(void) {
}

static bool is(const char *name) {
    return strcmp(what, name) == 0;
}

static void allocate_first(void) {
    void *block = NULL;
    if (is("malloc")) {
        block = malloc(10);
    } else if (is("large")) {
        block = malloc(MIB);
    } else if (is("calloc")) {
        block = calloc(2, 5);
    } else if (is("realloc")) {
        block = realloc(NULL, 10);
    } else if (is("reallocarray")) {
        block = reallocarray(NULL, 2, 5);
    } else if (is("aligned_alloc")) {
        block = aligned_alloc(64, 10);
    } else if (is("memalign")) {
        block = memalign(64, 10);
    } else if (is("posix_memalign")) {
        CHECK(posix_memalign(&block, 64, 10) == 0);
    } else if (is("valloc")) {
        block = valloc(10);
    } else if (is("pvalloc")) {
        block = pvalloc(10);
    }
    CHECK(block != NULL);
    free(memset(block, 1, 10));
}

static void *call_first(void *unused) {
    if (is("free")) {
        release(NULL);
    } else if (is("malloc_usable_size")) {
        CHECK(malloc_usable_size(NULL) == 0);
    } else if (is("malloc_trim")) {
        malloc_trim(0);
    } else if (is("mallinfo2")) {
        mallinfo2();
    } else if (is("setenv")) {
        CHECK(setenv("A_NEW_VARIABLE", "1", 1) == 0);
    } else if (is("dlsym")) {
        CHECK(dlsym(RTLD_DEFAULT, "no_such_symbol") == NULL && dlerror() != NULL);
    } else if (is("atexit")) {
        /* glibc allocates, under its own lock, once its static table is full. */
        for (int i = 0; i < 100; i++) {
            CHECK(atexit(do_nothing) == 0);
        }
    } else if (is("pthread_atfork")) {
        for (int i = 0; i < 100; i++) {
            CHECK(pthread_atfork(do_nothing, do_nothing, do_nothing) == 0);
        }
    } else {
        allocate_first();
    }
    return unused;
}

static void carry_on(void) {
    struct workload work = {.random_state = 1};
    struct block blocks[20] = {0};
    mix(&work, blocks, COUNT(blocks), 200);
    pid_t child = fork();
    free_blocks(blocks, COUNT(blocks));
    if (child == 0) {
        _exit(0);
    }
    CHECK(wait_for(child) == 0);
    unsigned char *block = allocate(10);
    release(block);
    say("armed");
    release(block);
}

static void preinit(int argc, char **argv, char **environment) {
    (void)environment;
    CHECK(argc == 3);
    when = argv[1];
    what = argv[2];
    if (strcmp(when, "preinit") == 0) {
        call_first(NULL);
    }
}

__attribute__((section(".preinit_array"), used)) static __typeof__(preinit) *entry = preinit;

static void call_at_exit(void) {
    call_first(NULL);
    carry_on();
}

int main(void) {
    if (strcmp(when, "exit") == 0) {
        return atexit(call_at_exit);
    }
    if (strcmp(when, "thread") == 0) {
        join_thread(start_thread(call_first, NULL));
    } else if (strcmp(when, "main") == 0) {
        call_first(NULL);
    }
    carry_on();
    return 0;
}
