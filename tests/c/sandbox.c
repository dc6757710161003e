/* Programs that put themselves under a seccomp filter, which kills at any unlisted call.
 *
 * `sandbox CASE ERRNO`: madvise and membarrier fail with that number, unless it is 0. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "workload.h"

#define ON_CALL(number, action) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1), BPF_STMT(BPF_RET | BPF_K, action)

static void enter_sandbox(void) {
    uint32_t on_optional = numbers[0] ? SECCOMP_RET_ERRNO | (uint32_t)numbers[0] : SECCOMP_RET_ALLOW;
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ON_CALL(SYS_mmap, SECCOMP_RET_ALLOW),
        ON_CALL(SYS_munmap, SECCOMP_RET_ALLOW),
        ON_CALL(SYS_mremap, SECCOMP_RET_ALLOW),
        ON_CALL(SYS_mprotect, SECCOMP_RET_ALLOW),
        ON_CALL(SYS_madvise, on_optional),
        ON_CALL(SYS_membarrier, on_optional),
        ON_CALL(SYS_futex, SECCOMP_RET_ALLOW),
        ON_CALL(SYS_write, SECCOMP_RET_ALLOW),
        /* The rest are for this program to fork, and for it and glibc's threads to end. */
        ON_CALL(SYS_rt_sigprocmask, SECCOMP_RET_ALLOW),
        ON_CALL(SYS_clone, SECCOMP_RET_ALLOW),
        ON_CALL(SYS_set_robust_list, SECCOMP_RET_ALLOW),
        ON_CALL(SYS_wait4, SECCOMP_RET_ALLOW),
        ON_CALL(SYS_exit, SECCOMP_RET_ALLOW),
        ON_CALL(SYS_exit_group, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {COUNT(rules), rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0);
}

static pthread_barrier_t gate;

/* Long enough for the random generator to be reseeded, and for locks to be contended. */
static void work_hard(uint64_t seed) {
    struct workload work = {.random_state = seed};
    struct block blocks[300] = {0};
    tour(&work);
    mix(&work, blocks, COUNT(blocks), 10000);
    for (int i = 0; i < 300000; i++) {
        release(allocate(40));
    }
    free_blocks(blocks, COUNT(blocks));
}

static void *work_once_inside(void *seed) {
    pthread_barrier_wait(&gate);
    pthread_barrier_wait(&gate);
    work_hard((uintptr_t)seed);
    return NULL;
}

/* The threads make their first calls, get their caches and end inside the sandbox. */
static void threads(void) {
    pthread_t workers[4];
    pthread_barrier_init(&gate, NULL, COUNT(workers) + 1);
    for (size_t i = 0; i < COUNT(workers); i++) {
        workers[i] = start_thread(work_once_inside, (void *)i);
    }
    pthread_barrier_wait(&gate);
    enter_sandbox();
    pthread_barrier_wait(&gate);
    for (size_t i = 0; i < COUNT(workers); i++) {
        join_thread(workers[i]);
    }
    malloc_trim(0);
}

static void before_the_first_call(void) {
    enter_sandbox();
    work_hard(1);
}

static void forks(void) {
    int status;
    enter_sandbox();
    if (fork() == 0) {
        work_hard(1);
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
}

static void double_free(void) {
    unsigned char *block = allocate(100);
    enter_sandbox();
    release(block);
    release(block);
}

/* Shows that the filter bites. */
static void forbidden_call(void) {
    enter_sandbox();
    syscall(SYS_getpid);
}

MAIN(CASE(threads), CASE(before_the_first_call), CASE(forks), CASE(double_free), CASE(forbidden_call))
