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

static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_library(void) {
    is_forking = true;
    pthread_mutex_lock(&library_lock);
}

static void unlock_library(void) {
    pthread_mutex_unlock(&library_lock);
}

/* It runs before every constructor but the shared allocator's. */
static void preinit(int argc, char **argv, char **environment) {
    (void)environment;
    const char *name = argc > 1 ? argv[1] : "";
    if (strstr(name, "the_loader")) {
        /* Registered past the allocator, these run while it holds its locks. */
        int (*add)(void (*)(void), void (*)(void), void (*)(void), void *) = dlsym(RTLD_NEXT, "__register_atfork");
        CHECK(add(use_the_locks, use_the_locks, use_the_locks, NULL) == 0);
    } else if (strstr(name, "with_handlers")) {
        add_handlers();
    } else if (strstr(name, "early_handler")) {
        CHECK(pthread_atfork(lock_library, unlock_library, unlock_library) == 0);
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

static void *allocate_under_the_lock(void *unused) {
    pthread_mutex_lock(&library_lock);
    for (is_in_place = true; !is_forking;) {
        sched_yield();
    }
    use_the_locks();
    pthread_mutex_unlock(&library_lock);
    return unused;
}

static void early_handler_waits_for_a_thread(void) {
    pthread_t thread = start_thread(allocate_under_the_lock, NULL);
    while (!is_in_place) {
        sched_yield();
    }
    fork_once(NULL);
    join_thread(thread);
}

static void nothing(void) {}

static void *register_handlers(void *unused) {
    for (int i = 0; i < 2000; i++) {
        CHECK(pthread_atfork(nothing, nothing, nothing) == 0);
        if (i % 20 == 0) {
            usleep(20);
        }
    }
    stopping = true;
    return unused;
}

static void fork_beside(void *(*work)(void *)) {
    pthread_t thread = start_thread(work, NULL);
    while (!stopping) {
        fork_once(NULL);
    }
    join_thread(thread);
}

/* glibc's list of handlers grows under a lock that its `fork` takes after each handler. It does so ten times in a process. */
static void while_handlers_are_registered(void) {
    for (int round = 0; round < 20; round++) {
        pid_t child = fork();
        if (child == 0) {
            fork_beside(register_handlers);
            _exit(0);
        }
        CHECK(wait_for(child) == 0);
    }
}

static size_t live_blocks(void) {
    size_t (*stats)(size_t *, size_t) = dlsym(RTLD_DEFAULT, "s2alloc_stats"), blocks;
    stats(&blocks, sizeof blocks);
    return blocks;
}

static void many_handlers(void) {
    size_t before = live_blocks();
    register_handlers(NULL);
    say("kept=%zu", live_blocks() - before);
}

/* With eight streams open, `popen` grows a list under its lock. */
static void *run_commands(void *unused) {
    for (int i = 0; i < 150; i++) {
        FILE *command = popen("exit", "r");
        CHECK(command != NULL && (i < 8 || pclose(command) == 0));
        /* Its next calls then need the heap's locks. */
        malloc_trim(0);
    }
    stopping = true;
    return unused;
}

static void beside_popen(void) {
    fork_beside(run_commands);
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
     CASE(in_a_signal_handler), CASE(while_handlers_are_registered), CASE(streams_differ),
     CASE(early_handler_waits_for_a_thread), CASE(many_handlers), CASE(beside_popen))
