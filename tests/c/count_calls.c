/* Runs `count_calls PROGRAM [ARGUMENT...]`, and prints how often the program's main thread made
 * each system call that S2ALLOC_TEST can make fail. */
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "testing.h"

static struct {
    const char *name;
    uint64_t number;
    size_t count;
} calls[] = {
    {"mmap", SYS_mmap, 0},
    {"mremap", SYS_mremap, 0},
    {"mprotect", SYS_mprotect, 0},
    {"madvise", SYS_madvise, 0},
};

/* The kernel's, which the headers of glibc 2.28 lack. */
enum { GET_SYSCALL_INFO = 0x420e, SYSCALL_ENTRY = 1 };
struct syscall_info {
    uint8_t op;
    uint64_t instruction_pointer, stack_pointer, number;
};

static void count_call(pid_t child) {
    struct syscall_info info;
    CHECK(syscall(SYS_ptrace, GET_SYSCALL_INFO, child, sizeof info, &info) > 0);
    for (size_t i = 0; i < COUNT(calls); i++) {
        calls[i].count += info.op == SYSCALL_ENTRY && info.number == calls[i].number;
    }
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    pid_t child = fork();
    if (child == 0) {
        CHECK(ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0);
        CHECK(execv(argv[1], argv + 1) == 0);
    }
    int status = wait_for(child);
    CHECK(WIFSTOPPED(status));
    CHECK(ptrace(PTRACE_SETOPTIONS, child, NULL, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL) == 0);
    for (long pending_signal = 0; WIFSTOPPED(status);) {
        CHECK(ptrace(PTRACE_SYSCALL, child, NULL, pending_signal) == 0);
        status = wait_for(child);
        bool at_call = WIFSTOPPED(status) && WSTOPSIG(status) == (SIGTRAP | 0x80);
        pending_signal = at_call ? 0 : WSTOPSIG(status);
        if (at_call) {
            count_call(child);
        }
    }
    for (size_t i = 0; i < COUNT(calls); i++) {
        say("%s=%zu", calls[i].name, calls[i].count);
    }
    return status != 0;
}
