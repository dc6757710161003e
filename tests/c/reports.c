/* Mistakes whose reports are looked at: what they say, where they go, and what follows them. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "workload.h"

static void overflow_by(size_t size, const char *bytes, size_t count) {
    unsigned char *block = allocate(size);
    memcpy(block + size, bytes, count);
    release(block);
}

static void overflow(void) {
    overflow_by(numbers[0], "A", 1);
}

static void overflow_in_realloc(void) {
    unsigned char *block = allocate(24);
    block[24] = 0;
    release(realloc(block, 5000));
}

static void double_free(void) {
    unsigned char *block = allocate(24);
    unsigned char *alias = opaque(block);
    release(block);
    release(alias);
}

static void interior_free(void) {
    release(allocate(100) + 16);
}

static void damage_freed_block(size_t size) {
    unsigned char *block = allocate(size);
    unsigned char *alias = opaque(block);
    release(block);
    alias[8] ^= 0x55;
}

static void write_after_free(void) {
    damage_freed_block(40);
    for (int i = 0; i < 100000; i++) {
        release(allocate(40));
    }
}

static void overflow_never_freed(void) {
    allocate(numbers[0])[numbers[0]] = 0;
}

/* A daemon: descriptor 2 is its own file by now, and it rotates the log between two faults. */
static void daemon_with_rotation(void) {
    char path[512], rotated[520];
    snprintf(path, sizeof path, "%s/log.%d", getenv("LOG_FOLDER"), getpid());
    snprintf(rotated, sizeof rotated, "%s.old", path);
    say("pid=%d", getpid());
    CHECK(dup2(STDOUT_FILENO, STDERR_FILENO) == STDERR_FILENO);
    int lowest = dup(0);
    close(lowest);
    overflow_by(24, "A", 1);
    CHECK(rename(path, rotated) == 0);
    double_free();
    CHECK(dup(0) == lowest);
}

static void filter_calls(long number, uint32_t on_that, uint32_t on_others) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, on_that),
        BPF_STMT(BPF_RET | BPF_K, on_others),
    };
    struct sock_fprog filter = {COUNT(rules), rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

static void only_write_allowed(void) {
    static char foreign[64];
    release(allocate(24));
    filter_calls(SYS_write, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
    for (int i = 0; i < 20; i++) {
        release(foreign + 16);
    }
    _exit(0);
}

static void show_datagram(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
#ifdef __x86_64__
    size_t text = saved->gregs[REG_RSI], length = saved->gregs[REG_RDX], to = saved->gregs[REG_R8];
#else
    size_t text = saved->regs[1], length = saved->regs[2], to = saved->regs[4];
#endif
    say("%s %.*s", ((struct sockaddr_un *)to)->sun_path, (int)length, (char *)text);
    _exit(0);
}

/* The datagram is trapped and printed, so it never reaches the system's log. */
static void trapped_syslog(void) {
    struct sigaction action = {.sa_sigaction = show_datagram, .sa_flags = SA_SIGINFO};
    CHECK(sigaction(SIGSYS, &action, NULL) == 0);
    filter_calls(SYS_sendto, SECCOMP_RET_TRAP, SECCOMP_RET_ALLOW);
    say("pid=%d", getpid());
    overflow_by(24, "A", 1);
}

/* A server that makes one mistake in every request: an overflow, or with a second number, a write after free. */
static void faulty_requests(void) {
    size_t size = numbers[0], requests = 256 * MIB / (size + 1000), before = 0;
    for (size_t request = 0; request < requests; request++) {
        if (request == requests / 4) {
            before = resident_bytes();
        }
        if (numbers[1]) {
            damage_freed_block(size);
        } else {
            unsigned char *block = allocate_filled(size, 1);
            block[size] = 0;
            release(block);
        }
    }
    say("requests=%zu", requests);
    CHECK_AT_MOST("growth", growth(before, resident_bytes()), 3 * MIB);
}

/* Every kind of mistake, between stretches of correct work whose blocks are checked. */
static void work_between_mistakes(void) {
    struct workload work = {.random_state = 5};
    struct block blocks[300] = {0};
    for (int round = 0; round < 50; round++) {
        overflow_by(1 + random_below(&work, 100 * KIB), "A", 1);
        overflow_in_realloc();
        double_free();
        interior_free();
        damage_freed_block(16 + random_below(&work, 200));
        mix(&work, blocks, COUNT(blocks), 400);
    }
    free_blocks(blocks, COUNT(blocks));
}

static void *overflow_often(void *unused) {
    for (int i = 0; i < 500; i++) {
        overflow_by(24, "A", 1);
    }
    return unused;
}

/* Children are forked while other threads report, and report too. */
static void fork_while_reporting(void) {
    pthread_t threads[] = {start_thread(overflow_often, NULL), start_thread(overflow_often, NULL)};
    for (int i = 0; i < 20; i++) {
        pid_t child = fork();
        if (child == 0) {
            double_free();
            exit(0);
        }
        CHECK(wait_for(child) == 0);
    }
    join_thread(threads[0]);
    join_thread(threads[1]);
}

static void into_a_full_pipe(void) {
    static char all[256 * KIB];
    int ends[2];
    CHECK(pipe(ends) == 0);
    if (fork() == 0) {
        CHECK(dup2(ends[1], STDERR_FILENO) >= 0 && fcntl(STDERR_FILENO, F_SETFL, O_NONBLOCK) == 0);
        while (write(STDERR_FILENO, all, 4 * KIB) > 0) {
        }
        double_free();
        _exit(0);
    }
    close(ends[1]);
    usleep(200000);
    size_t used = 0;
    for (ssize_t got; (got = read(ends[0], all + used, sizeof all - used)) > 0;) {
        used += (size_t)got;
    }
    say("arrived=%d", memmem(all, used, "double free", 11) != NULL);
}

static void crash_handler(int number) {
    _exit(number);
}

static volatile unsigned char *block_to_misuse(size_t size) {
    CHECK(!numbers[0] || signal(SIGSEGV, crash_handler) != SIG_ERR);
    return allocate(size);
}

static void read_freed_large_block(void) {
    volatile unsigned char *block = block_to_misuse(70000);
    release((void *)block);
    CHECK(block[100] == 0 && block[69999] == 0);
}

/* The guard starts at the next page, unless the canary has spilt into that. */
static void read_past_large_block(void) {
    volatile unsigned char *block;
    do {
        block = block_to_misuse(70000);
    } while (((uintptr_t)block + 70000 + 15) % page_size() < 32);
    (void)block[70000 + page_size() - ((uintptr_t)block + 70000) % page_size()];
}

static void run_away(void) {
    for (volatile unsigned char *at = block_to_misuse(24);; at++) {
        *at = 1;
    }
}

MAIN(CASE(into_a_full_pipe), CASE(read_freed_large_block), CASE(read_past_large_block), CASE(run_away),
     CASE(overflow), CASE(overflow_in_realloc), CASE(double_free), CASE(interior_free), CASE(write_after_free),
     CASE(overflow_never_freed), CASE(daemon_with_rotation), CASE(only_write_allowed), CASE(trapped_syslog),
     CASE(faulty_requests), CASE(work_between_mistakes), CASE(fork_while_reporting))
