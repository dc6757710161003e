/* `trust CASE`: mistakes that a guard alone would hide, correct code that looks like a mistake, and ways to lose or keep a block. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

static char *volatile block;
static volatile size_t sink, twelve = 12;

#define CALL(type, name) ((type)dlsym(RTLD_DEFAULT, name))

static void short_read(void) { sink = read(open("/dev/zero", O_RDONLY), block = malloc(64), 64 + twelve); /* short_read */ }

static void stale_write(void) {
    free(block = malloc(64));
    sink = write(open("/dev/null", O_WRONLY), block, 64); /* stale_write */
}

static void short_vector(void) {
    struct iovec vector = {block = malloc(8), twelve};
    sink = readv(open("/dev/zero", O_RDONLY), &vector, 1); /* short_vector */
}

static void long_comparison(void) { sink = memcmp(block = calloc(1, 9), "a longer text", twelve); /* long_comparison */ }

static void overlap(void) {
    block = calloc(1, 32);
    memcpy(block, block + 2, twelve); /* overlap */
}

static void *use_freed(void *unused) {
    pthread_setname_np(pthread_self(), "deaf worker");
    free(block = malloc(24));
    block[8] = 1; /* blocked_signals */
    return unused;
}

static void in_thread(void *(*work)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
}

static void blocked_signals(void) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    in_thread(use_freed);
}

static void twice(void) {
    free(block = malloc(24));
    free(block); /* twice */
}

static void twice_and_hang(void) {
    twice();
    pause();
}

static void one_byte_over(void) {
    block = calloc(1, 7);
    sink = block[7]; /* one_byte_over */
    free(block);
}

static void word_load(void) {
    block = calloc(1, 3);
    sink = *(volatile uint32_t *)block & 0xffff;
    free(block);
}

static void protected_block(void) { sink = mprotect(block = aligned_alloc(4096, 100), 100, PROT_NONE); }

static void many_blocks(void) {
    for (int i = 0; i < 40000; i++) free(block = malloc(32));
}

static void *lose(void *unused) {
    char *volatile local = malloc(100);
    local[0] = 1;
    return unused;
}

static void scrub(void) {
    char pad[16384];
    explicit_bzero(pad, sizeof pad);
}

static void descend(int depth) {
    if (depth == 0) lose(NULL); else descend(depth - 1);
}

static void lose_one(void) {
    descend(8);
    scrub();
}

static void two_callers(void) {
    lose_one();
    lose_one();
}

static void deep(void) {
    descend(100);
    scrub();
}

static void joined_thread(void) { in_thread(lose); }

static void quick_exit_(void) {
    lose_one();
    _exit(0);
}

static void terminated(void) {
    lose_one();
    raise(SIGTERM);
}

static void terminated_while_waiting(void) {
    sigset_t none, all;
    sigemptyset(&none), sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    lose_one();
    kill(getpid(), SIGTERM);
    sigsuspend(&none);
}

static void killed(void) { raise(SIGKILL); }

static void **vendor_table(void) { return calloc(1, sizeof(void *)); }

static void owned(void) {
    *vendor_table() = strdup("ours");
    scrub();
}

static void meant(void) {
    CALL(void (*)(void *), "__lsan_ignore_object")(malloc(10));
    CALL(void (*)(void), "__lsan_disable")();
    lose_one();
    CALL(void (*)(void), "__lsan_enable")();
}

static void on_demand(void) {
    int (*search)(void) = CALL(int (*)(void), "__lsan_do_recoverable_leak_check");
    int before = search();
    lose_one();
    printf("%d %d\n", before, search());
}

static void describe(void) {
    int (*tell)(void *) = CALL(int (*)(void *), "s2alloc_describe");
    int live = tell((block = malloc(24)) + 5);
    free(block);
    printf("%d %d %d\n", live, tell(block), tell(&live));
}

#define CASE(name) {#name, name}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {
        CASE(short_read), CASE(stale_write), CASE(short_vector), CASE(long_comparison), CASE(overlap), CASE(blocked_signals),
        CASE(twice), CASE(twice_and_hang), CASE(one_byte_over), CASE(word_load), CASE(protected_block), CASE(many_blocks),
        CASE(lose_one), CASE(two_callers), CASE(deep), CASE(joined_thread), CASE(quick_exit_), CASE(terminated), CASE(killed),
        CASE(terminated_while_waiting),
        CASE(owned), CASE(meant), CASE(on_demand), CASE(describe),
    };
    for (size_t i = 0; argc > 1 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(argv[1], cases[i].name) == 0) {
            cases[i].run();
            return 0;
        }
    }
    return 2;
}
