/* What the programs that test the sweep share: freed blocks whose addresses only the test can
 * read, a search for them among new blocks, and kernels that refuse things.
 *
 * They are run as `program CASE REFUSALS SIZE`. */
#ifndef SWEEP_H
#define SWEEP_H

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "clear_of_4_gib.h"
#include "s2alloc.h"
#include "testing.h"

#define APART __attribute__((noinline, unused)) static

#pragma weak s2alloc_stats
#pragma weak s2alloc_sweep

/* The bits of REFUSALS. */
enum {
    NO_PTRACE = 1,
    NO_TRACKING = 2,
    OLD_KERNEL = 4,
    NO_COPY = 8,
    NOT_DUMPABLE = 16,
    NO_PROC = 32,
    NO_THREADS = 64,
    /* A kernel that does not tell its version is taken for one before 6.13. */
    OLD_TRACKING = 128,
    NO_CLOCK = 256,
    /* ptrace stops threads, but does not show their registers. */
    NO_REGISTERS = 512,
};

static inline void install_filter(struct sock_fprog filter) {
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

static inline void refuse_call(uint32_t number, uint32_t error) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    install_filter((struct sock_fprog){COUNT(rules), rules});
}

static inline void refuse_registers(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PTRACE_GETREGSET, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    install_filter((struct sock_fprog){COUNT(rules), rules});
}

static inline void apply_refusals(void) {
    enum { NOBODY = 65534, CLOSE_RANGE = 436 };
    static const struct {
        uint32_t bit, number, error;
    } calls[] = {
        {NO_PTRACE, SYS_ptrace, EPERM},    {NO_TRACKING, SYS_userfaultfd, EPERM},
        {OLD_KERNEL, SYS_ioctl, ENOTTY},   {OLD_KERNEL, CLOSE_RANGE, ENOSYS},
        {NO_PROC, SYS_readlinkat, ENOENT}, {NO_COPY, SYS_process_vm_writev, EPERM},
        {NO_THREADS, SYS_clone, EAGAIN},   {OLD_TRACKING, SYS_uname, ENOSYS},
        {NO_CLOCK, SYS_clock_gettime, EPERM}, {OLD_KERNEL, SYS_unshare, EPERM},
    };
    for (size_t i = 0; i < COUNT(calls); i++) {
        if (numbers[0] & calls[i].bit) {
            refuse_call(calls[i].number, calls[i].error);
        }
    }
    if (numbers[0] & NO_REGISTERS) {
        refuse_registers();
    }
    if (numbers[0] & NOT_DUMPABLE) {
        CHECK(getuid() != 0 || setuid(NOBODY) == 0);
        CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
    }
}

enum { MOST_VICTIMS = 64 };

/* The addresses of the blocks under test, inverted so that they are not pointers. */
static volatile uintptr_t hidden[MOST_VICTIMS];
static size_t victims;

static inline size_t victim_size(void) {
    return numbers[1] ? numbers[1] : 200;
}

static inline uintptr_t victim(size_t index) {
    return ~hidden[index];
}

APART void make_victims(size_t count) {
    for (victims = 0; victims < count; victims++) {
        hidden[victims] = ~(uintptr_t)allocate_filled(victim_size(), 1);
    }
}

APART void free_victims(void) {
    for (size_t i = 0; i < victims; i++) {
        release((void *)victim(i));
    }
}

/* Clears the stack under the caller, where its next calls would meet what the last ones left. */
APART void scrub(void) {
    char below[16 * KIB];
    memset(opaque(below), 0, sizeof below);
}

static inline void sweep(void) {
    scrub();
    CHECK(s2alloc_sweep());
}

/* Whether any victim's memory is among more new blocks than there are free ones. Each search leaves
 * more free ones, so the next is wider. */
APART bool victim_is_handed_out(void) {
    static void *probes[65536];
    static size_t quarters = 4;
    size_t size = victim_size();
    size_t count = quarters++ * (size < 4 * KIB ? 2048 : 256);
    CHECK(count <= COUNT(probes));
    bool found = false;
    for (size_t i = 0; i < count; i++) {
        probes[i] = allocate(size);
        for (size_t v = 0; v < victims; v++) {
            found |= opaque_size(~(uintptr_t)probes[i]) - hidden[v] + size - 1 < 2 * size - 1;
        }
    }
    for (size_t i = 0; i < count; i++) {
        release(probes[i]);
        probes[i] = NULL;
    }
    return found;
}

static inline void expect_held(void) {
    for (int round = 0; round < 2; round++) {
        sweep();
        CHECK(!victim_is_handed_out());
    }
}

/* This also shows that the search of `expect_held` could have succeeded. */
static inline void expect_reused(void) {
    for (int round = 0; round < 20; round++) {
        sweep();
        if (victim_is_handed_out()) {
            return;
        }
    }
    CHECK(!"no victim was ever reused");
}

static inline pthread_t start_thread_on(void *stack, size_t size, void *(*body)(void *)) {
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) == 0);
    CHECK(pthread_attr_setstack(&attributes, stack, size) == 0);
    CHECK(pthread_create(&thread, &attributes, body, NULL) == 0);
    return thread;
}

/* A number by which threads take turns. */
static atomic_int stage;

static inline void await_stage(int wanted) {
    while (stage < wanted) {
        usleep(200);
    }
}

/* Frees about `bytes` in small blocks. */
APART void churn(size_t bytes) {
    for (size_t done = 0; done < bytes; done += 1000) {
        release(allocate_filled(1000, 1));
    }
}

#endif
