/* Programs that make it hard for a report to get out, and then overflow a block. */
#include <sys/resource.h>

#include "testing.h"

static void overflow(void) {
    unsigned char *block = allocate(8);
    block[8] = 1;
    release(block);
}

static void limit(int resource, size_t most) {
    CHECK(setrlimit(resource, &(struct rlimit){most, most}) == 0);
}

static void no_descriptors_left(void) {
    limit(RLIMIT_NOFILE, 32);
    while (open("/dev/null", O_RDONLY) >= 0) {
    }
    overflow();
}

static void no_file_may_grow(void) {
    limit(RLIMIT_FSIZE, 0);
    overflow();
}

static void after_chroot(void) {
    CHECK(chroot(getenv("JAIL")) == 0 && chdir("/") == 0);
    overflow();
}

static void before_and_after_setuid(void) {
    overflow();
    CHECK(setuid(65534) == 0);
    overflow();
}

static volatile sig_atomic_t signals;

static void count_signal(int number) {
    (void)number;
    signals++;
}

/* `broken_pipe HAS_HANDLER`: the program's own write still raises its signal. */
static void broken_pipe(void) {
    int ends[2];
    sigset_t set;
    CHECK(pipe(ends) == 0 && close(ends[0]) == 0 && dup2(ends[1], STDERR_FILENO) == STDERR_FILENO);
    signal(SIGPIPE, numbers[0] ? count_signal : SIG_DFL);
    overflow();
    CHECK(signals == 0 && sigpending(&set) == 0 && !sigismember(&set, SIGPIPE));
    say("survived=1");
    CHECK(write(STDERR_FILENO, "x", 1) < 0 && signals == 1);
}

static void close_streams(void) {
    fclose(stdout);
    fclose(stderr);
}

/* As GNU's tools do. */
static void closes_stderr_at_exit(void) {
    atexit(close_streams);
    allocate(8)[8] = 1;
}

/* What the program has buffered goes out before what the allocator says. */
static void buffers_stderr(void) {
    static char buffer[100];
    setvbuf(stderr, buffer, _IOFBF, sizeof buffer);
    fputs("the program's last words\n", stderr);
}

/* A daemon closes its standard error, for whose end its starter waits. */
static void lets_go_of_stderr(void) {
    int ends[2];
    char byte;
    CHECK(pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        CHECK(dup2(ends[1], STDERR_FILENO) == STDERR_FILENO && close(ends[1]) == 0);
        execl("/proc/self/exe", "hemmed_in", "close_stderr_and_wait", NULL);
    }
    CHECK(close(ends[1]) == 0 && read(ends[0], &byte, 1) == 0 && kill(child, SIGTERM) == 0);
    CHECK(WIFSIGNALED(wait_for(child)));
}

static void close_stderr_and_wait(void) {
    close(STDERR_FILENO);
    sleep(100);
}

MAIN(CASE(lets_go_of_stderr), CASE(close_stderr_and_wait),
     CASE(no_descriptors_left), CASE(no_file_may_grow), CASE(after_chroot), CASE(before_and_after_setuid),
     CASE(broken_pipe), CASE(closes_stderr_at_exit), CASE(buffers_stderr))
