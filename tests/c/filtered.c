/* Cases under a seccomp filter that singles out one call. `filtered CASE PROGRAM...` runs the program under it. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "testing.h"

/* The `action` is for calls whose third argument has all of `bits`. */
static void single_out(uint32_t number, uint32_t bits, uint32_t action) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, bits, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {COUNT(rules), rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

static volatile unsigned char *page;

static void open_page(int number) {
    (void)number;
    CHECK(mprotect((void *)page, page_size(), PROT_READ | PROT_WRITE) == 0);
}

/* The page is a block's, as a collector's may be. */
static void own_fault(void) {
    page = aligned_alloc(page_size(), page_size());
    CHECK(mprotect((void *)page, page_size(), PROT_NONE) == 0 && signal(SIGSEGV, open_page) != SIG_ERR);
    single_out(SYS_rt_sigprocmask, 0, SECCOMP_RET_KILL_PROCESS);
    *page = 1;
    _exit(0);
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    if (strcmp(argv[1], "own_fault") == 0) {
        own_fault();
    } else if (strcmp(argv[1], "without_getrandom") == 0) {
        single_out(SYS_getrandom, 0, SECCOMP_RET_ERRNO | ENOSYS);
    } else {
        char preload[8192];
        snprintf(preload, sizeof preload, "%s:%s", getenv("LD_PRELOAD"), getenv("LATER_PRELOAD"));
        setenv("LD_PRELOAD", preload, 1);
        single_out(SYS_mprotect, PROT_WRITE | PROT_EXEC, SECCOMP_RET_KILL_PROCESS);
    }
    return execv(argv[2], argv + 2);
}
