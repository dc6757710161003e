/* Programs that fork. */
#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/time.h>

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

static atomic_bool is_forking;

static void linger_in_fork(void) {
    is_forking = true;
    usleep(200000);
}

/* Handlers that are registered before the allocator's run while it holds its locks. */
static void preinit(int argc, char **argv, char **environment) {
    (void)environment;
    if (argc > 1 && strstr(argv[1], "with_handlers")) {
        add_handlers();
    } else if (argc > 1 && strstr(argv[1], "while_handlers")) {
        CHECK(pthread_atfork(linger_in_fork, NULL, NULL) == 0);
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

static atomic_bool is_in_place;

static int linger(struct dl_phdr_info *image, size_t size, void *unused) {
    (void)image, (void)size, (void)unused;
    for (is_in_place = true; !stopping;) {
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
    while (!is_in_place) {
        sched_yield();
    }
    fork_once(NULL);
    stopping = true;
    join_thread(holder);
}

static volatile sig_atomic_t forks, is_child;

/* Every other child returns to the call that was interrupted, and goes on using the heap. */
static void fork_now(int number) {
    (void)number;
    int saved = errno;
    pid_t child = is_child ? -1 : fork();
    if (child == 0 && forks % 2 == 0) {
        _exit(0);
    }
    is_child |= child == 0;
    CHECK(is_child || wait_for(child) == 0);
    forks++;
    errno = saved;
}

static void in_a_signal_handler(void) {
    CHECK(signal(SIGPROF, fork_now) != SIG_ERR);
    CHECK(setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL) == 0);
    while (forks < 100 && !is_child) {
        use_the_locks();
        malloc_trim(0);
        fclose(fopen("/dev/null", "r"));
    }
    use_the_locks();
    _exit(0);
}

/* It finds the function as a library does that has been loaded since the start. */
static void *register_handlers(void *unused) {
    int (*add)(void *, void *, void *, void *) = dlsym(RTLD_DEFAULT, "__register_atfork");
    is_in_place = true;
    while (!is_forking) {
        sched_yield();
    }
    for (int i = 0; i < 100; i++) {
        CHECK(add(NULL, NULL, NULL, NULL) == 0);
    }
    return unused;
}

/* glibc's list of handlers grows under a lock that its `fork` takes after each handler. */
static void while_handlers_are_registered(void) {
    pthread_t thread = start_thread(register_handlers, NULL);
    while (!is_in_place) {
        sched_yield();
    }
    fork_once(NULL);
    join_thread(thread);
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
     CASE(in_a_signal_handler), CASE(while_handlers_are_registered), CASE(streams_differ))
