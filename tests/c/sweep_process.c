/* Programs that sweeps must not disturb, and those in which no sweep can complete. */
#include <ucontext.h>

#include "sweep.h"

static s2alloc_stats_t figures(void) {
    s2alloc_stats_t stats;
    s2alloc_stats(&stats, sizeof stats);
    return stats;
}

/* The cap is 36 MiB, and each thread may pass it by one batch. */
static void *churn_under_the_cap(void *unused) {
    for (int i = 0; i < 10; i++) {
        churn(MIB);
        CHECK(figures().quarantined_bytes < 48 * MIB);
    }
    return unused;
}

static void *churn_until_told(void *unused) {
    while (stage == 0) {
        churn(100 * KIB);
    }
    return unused;
}

static void *sweep_until_told(void *unused) {
    while (stage == 0) {
        sweep();
    }
    return unused;
}

static void memory_comes_back(void) {
    apply_refusals();
    churn(300 * MIB);
    for (int i = 0; i < 400; i++) {
        release(allocate_filled(MIB, 1));
    }
    CHECK_AT_MOST("peak", status_bytes("VmHWM:"), 96 * MIB);
    CHECK_AT_MOST("mapped", mapped_bytes(), 256 * MIB);
}

static void many_threads_free(void) {
    pthread_t threads[16];
    apply_refusals();
    for (size_t i = 0; i < COUNT(threads); i++) {
        threads[i] = start_thread(churn_under_the_cap, NULL);
    }
    for (size_t i = 0; i < COUNT(threads); i++) {
        join_thread(threads[i]);
    }
}

static int channel[2];
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

static void *sleep_in_read(void *unused) {
    char byte;
    CHECK(read(channel[0], &byte, 1) == 1);
    return unused;
}

static void *sleep_on_mutex(void *unused) {
    CHECK(pthread_mutex_lock(&gate) == 0);
    return unused;
}

static void *sleep_in_sigwait(void *unused) {
    sigset_t all;
    int number;
    sigfillset(&all);
    CHECK(sigwait(&all, &number) == 0 && number == SIGUSR1);
    return unused;
}

static void sleepers_with_signals_blocked(void) {
    sigset_t all;
    sigfillset(&all);
    apply_refusals();
    CHECK(pthread_sigmask(SIG_BLOCK, &all, NULL) == 0 && pipe(channel) == 0 && pthread_mutex_lock(&gate) == 0);
    pthread_t threads[] = {start_thread(sleep_in_read, NULL), start_thread(sleep_on_mutex, NULL),
                           start_thread(sleep_in_sigwait, NULL)};
    churn(40 * MIB);
    sweep();
    CHECK(write(channel[1], "x", 1) == 1 && pthread_mutex_unlock(&gate) == 0);
    CHECK(pthread_kill(threads[2], SIGUSR1) == 0);
    for (size_t i = 0; i < COUNT(threads); i++) {
        join_thread(threads[i]);
    }
}

/* The first thread's stack is scanned whole, and what is left there may hold a few of the victims. */
static void *sweep_and_exit(void *first) {
    join_thread((pthread_t)first);
    make_victims(MOST_VICTIMS);
    free_victims();
    expect_reused();
    exit(0);
}

static void first_thread_has_ended(void) {
    apply_refusals();
    start_thread(sweep_and_exit, (void *)pthread_self());
    syscall(SYS_exit, 0);
}

static void fork_during_sweeps(void) {
    static volatile uintptr_t kept;
    apply_refusals();
    make_victims(1);
    kept = victim(0);
    free_victims();
    pthread_t threads[] = {start_thread(sweep_until_told, NULL), start_thread(churn_until_told, NULL)};
    for (int i = 0; i < 5; i++) {
        pid_t child = fork();
        if (child == 0) {
            expect_held();
            exit(kept == 0);
        }
        CHECK(wait_for(child) == 0);
    }
    stage = 1;
    join_thread(threads[0]);
    join_thread(threads[1]);
}

static void *sweep_for_ever(void *unused) {
    while (stage == 0) {
        s2alloc_sweep();
    }
    return unused;
}

static void nothing(void) {
    usleep(2000);
}

/* Neither way of leaving may wait for ever, nor may the new program get a signal meant for the old. */
static void exit_and_exec_during_sweeps(void) {
    apply_refusals();
    for (int i = 0; i < 40; i++) {
        pid_t child = fork();
        if (child == 0) {
            start_thread(sweep_for_ever, NULL);
            usleep(1000 + 137 * i);
            CHECK(i % 2 == 0 || execl("/proc/self/exe", "again", "nothing", NULL) == 0);
            exit(0);
        }
        CHECK(wait_for(child) == 0);
    }
}

static atomic_int signals_seen;

static void count_signal(int number) {
    (void)number;
    signals_seen++;
}

/* Real-time signals queue, so each must arrive, also at a thread that is being stopped. */
static void no_signal_is_lost(void) {
    apply_refusals();
    signal(SIGRTMIN, count_signal);
    pthread_t thread = start_thread(sweep_until_told, NULL);
    for (int i = 1; i <= 50000; i++) {
        CHECK(raise(SIGRTMIN) == 0 && signals_seen == i);
    }
    stage = 1;
    join_thread(thread);
}

/* Few enough to leave the user's limit on queued signals to other processes. */
enum { MOST_QUEUED = 256 };

/* Shared with the process that sends the signals, which no sweep stops. Their values count up from 1. */
static struct {
    atomic_int sent, received, last_value, out_of_turn, enough;
} *mail;

static void receive_signal(int number, siginfo_t *info, void *context) {
    (void)number, (void)context;
    mail->received++;
    mail->out_of_turn += info->si_code != SI_QUEUE || info->si_value.sival_int != mail->last_value + 1;
    mail->last_value = info->si_value.sival_int;
}

static void send_signals(pid_t thread) {
    CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    siginfo_t info = {.si_signo = SIGRTMIN, .si_code = SI_QUEUE};
    while (!mail->enough && getppid() == thread) {
        while (mail->sent - mail->last_value < MOST_QUEUED && !mail->enough) {
            info.si_value.sival_int = ++mail->sent;
            CHECK(syscall(SYS_rt_tgsigqueueinfo, thread, thread, SIGRTMIN, &info) == 0);
        }
        sched_yield();
    }
}

static void *sweep_among_signals(void *unused) {
    while (mail->received == 0) {
        usleep(200);
    }
    for (int i = 0; i < 200; i++) {
        sweep();
    }
    mail->enough = 1;
    return unused;
}

/* A thread that takes a signal just after ptrace has seized it stops with that signal in the tracer's hands. */
static void queued_signals_arrive_once_and_in_order(void) {
    apply_refusals();
    mail = map_memory(page_size(), MAP_SHARED);
    struct sigaction action = {.sa_sigaction = receive_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    CHECK(sigaction(SIGRTMIN, &action, NULL) == 0);
    pid_t receiver = getpid(), sender = fork();
    if (sender == 0) {
        send_signals(receiver);
        _exit(0);
    }
    pthread_t sweeper = start_thread(sweep_among_signals, NULL);
    /* Whatever is still queued is delivered before this returns. */
    CHECK(wait_for(sender) == 0);
    join_thread(sweeper);
    CHECK(mail->received == mail->sent);
    CHECK(mail->out_of_turn == 0);
}

/* glibc tells the other threads by the signal that stops them too. */
static void setuid_during_sweeps(void) {
    apply_refusals();
    pthread_t threads[] = {start_thread(sweep_until_told, NULL), start_thread(churn_until_told, NULL)};
    for (int i = 0; i < 200; i++) {
        CHECK(setuid(getuid()) == 0);
    }
    stage = 1;
    join_thread(threads[0]);
    join_thread(threads[1]);
}

static void children_descriptors_and_errno(void) {
    apply_refusals();
    signal(SIGCHLD, count_signal);
    pthread_t thread = start_thread(sweep_until_told, NULL);
    for (int i = 0; i < 2000; i++) {
        CHECK(wait(NULL) == -1 && errno == ECHILD);
        for (int file = 3; file < 12; file++) {
            close(file);
        }
        char byte;
        CHECK(pipe(channel) == 0 && channel[0] == 3 && channel[1] == 4);
        CHECK(close(channel[1]) == 0 && read(channel[0], &byte, 1) == 0);
        errno = EDOM;
        churn(20 * KIB);
        CHECK(errno == EDOM);
    }
    stage = 1;
    join_thread(thread);
    CHECK(signals_seen == 0);
}

/* `size` bytes with an inaccessible page below them. */
static stack_t guarded_stack(size_t size) {
    char *start = map_memory(size + page_size(), MAP_PRIVATE);
    CHECK(mprotect(start, page_size(), PROT_NONE) == 0);
    return (stack_t){.ss_sp = start + page_size(), .ss_size = size};
}

static void take_on_signal_stack(int number) {
    struct sigaction action = {.sa_handler = count_signal, .sa_flags = SA_ONSTACK};
    CHECK(sigaction(number, &action, NULL) == 0);
}

/* The smallest signal stack that the kernel accepts is too small for a CPU with wide registers. On any other, a
 * frame would show in it. */
static void *wait_with_a_small_signal_stack(void *unused) {
    stack_t stack = guarded_stack(64 * KIB);
    for (stack.ss_size = 2 * KIB; sigaltstack(&stack, NULL) != 0; stack.ss_size += KIB) {
        CHECK(errno == ENOMEM && stack.ss_size < 64 * KIB);
    }
    stage = 1;
    await_stage(2);
    CHECK(all_bytes_are(stack.ss_sp, stack.ss_size, 0));
    return unused;
}

static void spin_until_told(void) {
    for (stage = 1; stage == 1;) {
    }
}

static void *spin_on_a_tiny_stack(void *unused) {
    stack_t for_signals = guarded_stack(64 * KIB);
    ucontext_t home, tiny;
    CHECK(sigaltstack(&for_signals, NULL) == 0 && getcontext(&tiny) == 0);
    tiny.uc_stack = guarded_stack(512);
    tiny.uc_link = &home;
    makecontext(&tiny, spin_until_told, 0);
    CHECK(swapcontext(&home, &tiny) == 0);
    return unused;
}

static void sweep_beside(void *(*body)(void *)) {
    apply_refusals();
    pthread_t thread = start_thread(body, NULL);
    await_stage(1);
    sweep();
    stage = 2;
    join_thread(thread);
}

static void small_signal_stack(void) {
    take_on_signal_stack(SIGSEGV);
    sweep_beside(wait_with_a_small_signal_stack);
}

/* As Go does. */
static void tiny_stack(void) {
    take_on_signal_stack(SIGURG);
    sweep_beside(spin_on_a_tiny_stack);
}

/* Not even libc's own signals get through. */
static void *block_everything(void *unused) {
    uint64_t all = UINT64_MAX;
    CHECK(syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, sizeof all) == 0);
    stage = 1;
    await_stage(2);
    all = 0;
    CHECK(syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, NULL, sizeof all) == 0);
    return unused;
}

static void *answer_when_asked(void *unused) {
    await_stage(2);
    stage = 3;
    await_stage(4);
    return unused;
}

/* As a new thread with an affinity waits for its creator. The other thread is the older, so it is stopped first. */
static void *wait_for_another_with_everything_blocked(void *unused) {
    uint64_t all = UINT64_MAX, pending = 0;
    CHECK(syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, sizeof all) == 0);
    for (stage = 1; pending == 0; usleep(200)) {
        CHECK(syscall(SYS_rt_sigpending, &pending, sizeof pending) == 0);
    }
    stage = 2;
    await_stage(3);
    CHECK(syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &all, NULL, sizeof all) == 0);
    return unused;
}

static void blocked_thread_waits_for_a_stopped_one(void) {
    apply_refusals();
    pthread_t older = start_thread(answer_when_asked, NULL);
    pthread_t blocked = start_thread(wait_for_another_with_everything_blocked, NULL);
    await_stage(1);
    sweep();
    stage = 4;
    join_thread(older);
    join_thread(blocked);
}

static void check_nothing_is_reused(void) {
    make_victims(1);
    free_victims();
    scrub();
    CHECK(!s2alloc_sweep());
    CHECK(!victim_is_handed_out());
}

static void unstoppable_thread(void) {
    apply_refusals();
    pthread_t thread = start_thread(block_everything, NULL);
    await_stage(1);
    check_nothing_is_reused();
    stage = 2;
    join_thread(thread);
    expect_reused();
}

static void unreadable_memory(void) {
    char *page = map_memory(page_size(), MAP_PRIVATE);
    *page = 1;
    CHECK(mprotect(page, page_size(), PROT_NONE) == 0);
    apply_refusals();
    check_nothing_is_reused();
}

static void never_completes(void) {
    apply_refusals();
    check_nothing_is_reused();
    churn(300 * MIB);
    CHECK(!s2alloc_sweep());
    CHECK_AT_MOST("peak", status_bytes("VmHWM:"), 96 * MIB);
}

static volatile uintptr_t stale;

static void outlast_sweeps(void) {
    make_victims(1);
    stale = victim(0);
    free_victims();
    churn(30 * MIB);
    expect_held();
}

static void *take_a_cache_and_wait(void *unused) {
    warm_up(victim_size());
    scrub();
    stage++;
    await_stage(100);
    return unused;
}

/* No sweep here is asked for. Alone, this thread is stopped for whole scans; among others it runs beside them. */
static void held_through_unasked_sweeps(void) {
    apply_refusals();
    make_victims(1);
    stale = victim(0);
    free_victims();
    for (int others = 0; others < 4; others++) {
        for (size_t before = figures().sweeps; figures().sweeps < before + 2;) {
            churn(MIB);
        }
        CHECK(!victim_is_handed_out());
        start_thread(take_a_cache_and_wait, NULL);
        await_stage(others + 1);
    }
    stale = 0;
    expect_reused();
}

static void second_free(void) {
    outlast_sweeps();
    release((void *)stale);
}

static void write_while_waiting(void) {
    outlast_sweeps();
    *(volatile char *)stale ^= 1;
    stale = 0;
    expect_reused();
}

APART void keep_victims(volatile uintptr_t *kept) {
    for (size_t i = 0; i < victims; i++) {
        kept[i] = victim(i);
    }
}

static void statistics(void) {
    static volatile uintptr_t kept[MOST_VICTIMS];
    size_t count = 24, bytes = count * victim_size();
    make_victims(count);
    keep_victims(kept);
    free_victims();
    CHECK(figures().sweeps == 0 && figures().longest_pause_ns == 0);
    sweep();
    s2alloc_stats_t held = figures();
    CHECK(held.sweeps == 1 && held.longest_pause_ns > 0);
    CHECK(held.held_bytes >= bytes && held.held_bytes < 2 * bytes && held.quarantined_bytes == held.held_bytes);
    memset((void *)kept, 0, sizeof kept);
    sweep();
    CHECK(figures().sweeps == 2 && figures().held_bytes < bytes / 8 && figures().quarantined_bytes < bytes / 8);
}

MAIN(CASE(statistics), CASE(memory_comes_back), CASE(many_threads_free), CASE(sleepers_with_signals_blocked),
     CASE(first_thread_has_ended), CASE(fork_during_sweeps), CASE(nothing), CASE(exit_and_exec_during_sweeps),
     CASE(no_signal_is_lost), CASE(queued_signals_arrive_once_and_in_order), CASE(setuid_during_sweeps),
     CASE(children_descriptors_and_errno), CASE(unstoppable_thread), CASE(unreadable_memory), CASE(never_completes),
     CASE(small_signal_stack), CASE(tiny_stack), CASE(held_through_unasked_sweeps), CASE(second_free),
     CASE(write_while_waiting), CASE(blocked_thread_waits_for_a_stopped_one))
