/* Stacks of every shape, and faulting accesses, for trace=on.
 *
 * A case prints `expect=OFFSET` for each return address that its report must show, as an offset in
 * this program. Built with -DPLUGIN=BYTES, it is a library whose one function has a frame that large. */
#include <dlfcn.h>
#include <link.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "testing.h"

/* A local label cannot be reached through the GOT on AArch64. */
#define IN_ASSEMBLY __attribute__((visibility("hidden")))

#define SEPARATE __attribute__((noinline)) static

#ifdef PLUGIN

void call_back(void (*function)(void)) {
    char room[PLUGIN];
    opaque(room);
    function();
    opaque(room);
}

#else

extern const ElfW(Ehdr) __ehdr_start;

static size_t offset_of(const void *code) {
    return (uintptr_t)code - (__ehdr_start.e_type == ET_DYN ? (uintptr_t)&__ehdr_start : 0);
}

/* A report gives the last byte of a call. */
#define EXPECT_CALLER() say("expect=%#zx", offset_of(__builtin_return_address(0)) - 1)

SEPARATE void mistake(void) {
    EXPECT_CALLER();
    unsigned char *block = allocate(24);
    block[24] = 0;
    release(block);
    opaque(NULL);
}

SEPARATE void with_variable_frame(size_t size) {
    EXPECT_CALLER();
    char room[size];
    opaque(room);
    mistake();
    opaque(room);
}

SEPARATE void with_realigned_frame(size_t size) {
    EXPECT_CALLER();
    _Alignas(128) char aligned[128];
    char room[size];
    opaque(aligned);
    opaque(room);
    with_variable_frame(size);
    opaque(room);
}

SEPARATE void with_huge_frame(void) {
    EXPECT_CALLER();
    char room[100 * KIB];
    opaque(room);
    with_realigned_frame(opaque_size(300));
    opaque(room);
}

static void odd_frames(void) {
    with_huge_frame();
    opaque(NULL);
}

static void *thread_body(void *unused) {
    with_huge_frame();
    return opaque(unused);
}

static void in_thread(void) {
    join_thread(start_thread(thread_body, NULL));
}

static int compare_badly(const void *one, const void *other) {
    mistake();
    return opaque((void *)one) == other;
}

SEPARATE void through_libc(void) {
    EXPECT_CALLER();
    int pair[2] = {0};
    qsort(pair, 2, sizeof pair[0], compare_badly);
}

static void on_signal(int number) {
    mistake();
    opaque_size((size_t)number);
}

/* With a number, the handler runs on a stack of its own. */
SEPARATE void through_signal(void) {
    EXPECT_CALLER();
    stack_t stack = {.ss_sp = map_memory(64 * KIB, MAP_PRIVATE), .ss_size = 64 * KIB};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = numbers[0] ? SA_ONSTACK : 0};
    CHECK(sigaltstack(&stack, NULL) == 0 && sigaction(SIGUSR1, &action, NULL) == 0);
    CHECK(raise(SIGUSR1) == 0);
}

#ifdef __GLIBC__
/* The stack ends just below an inaccessible page. */
static void in_coroutine(void) {
    ucontext_t here, there;
    char *stack = map_memory(512 * KIB, MAP_PRIVATE);
    CHECK(mprotect(stack + 256 * KIB, 256 * KIB, PROT_NONE) == 0 && getcontext(&there) == 0);
    there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 256 * KIB};
    there.uc_link = &here;
    makecontext(&there, odd_frames, 0);
    CHECK(swapcontext(&here, &there) == 0);
}
#else
static void in_coroutine(void) {
    odd_frames();
}
#endif

/* Calls its argument. Its unwind table is wrong: it puts the caller's frame a gigabyte away. */
IN_ASSEMBLY void lying_call(void (*function)(void));
IN_ASSEMBLY extern const char lying_call_end[];
__asm__(".pushsection .text\n.p2align 4\nlying_call:\n.cfi_startproc\n"
#ifdef __x86_64__
        "push %rax\n.cfi_def_cfa_offset 0x40000000\ncall *%rdi\npop %rax\nret\n"
#else
        "stp x29, x30, [sp, -16]!\n.cfi_def_cfa_offset 0x40000000\n.cfi_offset 30, -8\n"
        "blr x0\nldp x29, x30, [sp], 16\nret\n"
#endif
        ".cfi_endproc\nlying_call_end:\n.popsection");

static void under_wrong_table(void) {
    lying_call(odd_frames);
}

/* The same code, copied to where a JIT compiler would put it. */
static void under_generated_code(void) {
    char *code = map_memory(page_size(), MAP_PRIVATE);
    size_t length = (uintptr_t)lying_call_end - (uintptr_t)lying_call;
    memcpy(code, opaque((void *)lying_call), length);
    __builtin___clear_cache(code, code + length);
    CHECK(mprotect(code, page_size(), PROT_READ | PROT_EXEC) == 0);
    ((void (*)(void (*)(void)))code)(odd_frames);
}

static bool may_err;

static void maybe_err(void) {
    release(allocate(24));
    if (may_err) {
        mistake();
    }
    opaque(NULL);
}

SEPARATE void call_plugin(const char *variable) {
    if (may_err) {
        EXPECT_CALLER();
    }
    void *plugin = dlopen(getenv(variable), RTLD_NOW);
    CHECK(plugin != NULL);
    ((void (*)(void (*)(void)))dlsym(plugin, "call_back"))(maybe_err);
    CHECK(dlclose(plugin) == 0);
}

/* The second plugin takes the first one's addresses, with other frames. */
static void after_dlclose(void) {
    call_plugin("FIRST_PLUGIN");
    may_err = true;
    call_plugin("SECOND_PLUGIN");
    opaque(NULL);
}

SEPARATE void branch(unsigned depth) {
    if (depth == 0) {
        release(allocate(24));
        return;
    }
    branch(depth - 1);
    opaque(NULL);
    branch(depth - 1);
    opaque(NULL);
}

/* Two million distinct stacks would take 300 MiB. */
static void countless_stacks(void) {
    size_t before = resident_bytes();
    branch((unsigned)opaque_size(20));
    CHECK_AT_MOST("growth", growth(before, resident_bytes()), 96 * MIB);
    mistake();
    opaque(NULL);
}

typedef void Handler(int, siginfo_t *, void *);

/* The kernel's own answer, in which s2alloc cannot hide its handler. */
static Handler *true_handler(void) {
    Handler *action[4];
    CHECK(syscall(SYS_rt_sigaction, SIGSEGV, NULL, action, 8) == 0);
    return action[0];
}

static void handler_in_force(void) {
    release(allocate(24));
    say("installed=%d", true_handler() != NULL);
}

static Handler *displaced;

static void own_handler(int number, siginfo_t *info, void *context) {
    say("handled=%#zx", (size_t)info->si_addr);
    if (numbers[0] == 2 && displaced != NULL) {
        displaced(number, info, context);
        return;
    }
    _exit(42);
}

/* By the first number, the program has no handler, one that exits, or one that passes faults on. */
static void install_own_handler(void) {
    release(allocate(24));
    struct sigaction action = {.sa_sigaction = own_handler, .sa_flags = SA_SIGINFO};
    displaced = true_handler();
    CHECK(numbers[0] == 0 || sigaction(SIGSEGV, &action, NULL) == 0);
}

/* Its first instruction is the access. */
IN_ASSEMBLY void touch(void *address);
__asm__(".pushsection .text\n.p2align 4\ntouch:\n.cfi_startproc\n"
#ifdef __x86_64__
        "movb (%rdi), %al\n"
#else
        "ldrb w0, [x0]\n"
#endif
        "ret\n.cfi_endproc\n.popsection");

SEPARATE void touch_freed_large(void) {
    EXPECT_CALLER();
    install_own_handler();
    unsigned char *block = allocate(MIB);
    unsigned char *alias = opaque(block);
    release(block);
    say("block=%p access=%#zx", (void *)alias, offset_of((void *)touch));
    touch(alias + 5);
    opaque(NULL);
}

static void run_into_guard(void) {
    for (unsigned char *byte = allocate(numbers[0]);; byte++) {
        touch(byte);
    }
}

static void touch_foreign(void) {
    install_own_handler();
    unsigned char *page = map_memory(page_size(), MAP_PRIVATE);
    CHECK(mprotect(page, page_size(), PROT_NONE) == 0);
    release(allocate(24));
    say("page=%p", (void *)page);
    touch(page);
}

static void sent_signal(void) {
    release(allocate(24));
    raise(SIGSEGV);
}

MAIN(CASE(odd_frames), CASE(in_thread), CASE(through_libc), CASE(through_signal), CASE(in_coroutine),
     CASE(under_wrong_table), CASE(under_generated_code), CASE(after_dlclose), CASE(countless_stacks),
     CASE(handler_in_force), CASE(touch_freed_large), CASE(run_into_guard), CASE(touch_foreign), CASE(sent_signal))

#endif
