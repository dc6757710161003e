/* Programs that fork. */
#include <link.h>
#include <sched.h>
#include <stdatomic.h>

#include "workload.h"

static atomic_bool stopping;

/* Batches and large blocks, so that the heap's locks are often held. */
static void use_the_locks(void) {
    unsigned char *blocks[100];
    for (size_t i = 0; i < COUNT(blocks); i++) {
        blocks[i] = allocate(i % 50 == 0 ? 100 * KIB : 3000);
    }
    for (size_t i = 0; i < COUNT(blocks); i++) {
        free(blocks[i]);
    }
}

static void *allocate_until_stopped(void *unused) {
    while (!stopping) {
        use_the_locks();
    }
    return unused;
}

static void *use_the_locks_once(void *unused) {
    use_the_locks();
    return unused;
}

static void while_threads_allocate(void) {
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT(threads); i++) {
        threads[i] = start_thread(allocate_until_stopped, NULL);
    }
    for (int round = 0; round < 30; round++) {
        pid_t child = fork();
        if (child == 0) {
            use_the_locks();
            malloc_trim(0);
            join_thread(start_thread(use_the_locks_once, NULL));
            _exit(0);
        }
        CHECK(wait_for(child) == 0);
    }
    stopping = true;
    for (size_t i = 0; i < COUNT(threads); i++) {
        join_thread(threads[i]);
    }
}

static void add_handlers(void) {
    CHECK(pthread_atfork(use_the_locks, use_the_locks, use_the_locks) == 0);
}

/* Handlers that are registered before the allocator's run while it holds its locks. */
static void preinit(int argc, char **argv, char **environment) {
    (void)environment;
    if (argc > 1 && strstr(argv[1], "with_handlers")) {
        add_handlers();
    }
}

__attribute__((section(".preinit_array"), used)) static __typeof__(preinit) *entry = preinit;

static void *fork_once(void *unused) {
    pid_t child = fork();
    if (child == 0) {
        _exit(0);
    }
    CHECK(wait_for(child) == 0);
    return unused;
}

static void with_handlers_that_allocate(void) {
    add_handlers();
    /* This thread's first call comes inside a handler. */
    join_thread(start_thread(fork_once, NULL));
    if (numbers[0] == 0) {
        while_threads_allocate();
    }
}

static atomic_bool listing;

static int linger(struct dl_phdr_info *image, size_t size, void *unused) {
    (void)image, (void)size, (void)unused;
    for (listing = true; !stopping;) {
        sched_yield();
    }
    return 1;
}

static void *hold_the_loaders_lock(void *unused) {
    dl_iterate_phdr(linger, NULL);
    return unused;
}

static void with_handlers_while_the_loader_is_locked(void) {
    pthread_t holder = start_thread(hold_the_loaders_lock, NULL);
    while (!listing) {
        sched_yield();
    }
    fork_once(NULL);
    stopping = true;
    join_thread(holder);
}

enum { PROCESSES = 8, DRAWS = 16 };

static void draw(uintptr_t *addresses) {
    for (size_t i = 0; i < DRAWS; i++) {
        addresses[i] = (uintptr_t)allocate(numbers[0]);
    }
}

/* `streams_differ SIZE WARM`, among a parent, its children and their children. */
static void streams_differ(void) {
    uintptr_t(*drawn)[DRAWS] = map_memory((PROCESSES + 1) * sizeof *drawn, MAP_SHARED);
    release(allocate(numbers[0]));
    if (numbers[1]) {
        warm_up(numbers[0]);
    }
    for (size_t i = 0; i < PROCESSES; i += 2) {
        pid_t child = fork();
        if (child == 0) {
            pid_t grandchild = fork();
            draw(drawn[i + (grandchild == 0)]);
            _exit(grandchild != 0 && wait_for(grandchild) != 0);
        }
        CHECK(wait_for(child) == 0);
    }
    draw(drawn[PROCESSES]);
    for (size_t i = 0; i <= PROCESSES; i++) {
        for (size_t j = 0; j < i; j++) {
            CHECK(memcmp(drawn[i], drawn[j], sizeof *drawn) != 0);
        }
    }
}

MAIN(CASE(while_threads_allocate), CASE(with_handlers_that_allocate), CASE(with_handlers_while_the_loader_is_locked),
     CASE(streams_differ))
