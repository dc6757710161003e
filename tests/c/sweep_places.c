/* Each case keeps the only pointer to a freed block in one place. The block must stay out of use,
 * and come back once the pointer is gone. */
#include <ucontext.h>

#include "sweep.h"

typedef volatile uintptr_t word;

static word in_bss, in_data = 1;
static __thread word in_tls;

APART void store(word *place, uintptr_t offset) {
    *place = victim(0) + offset;
}

static void set_up(word *place, uintptr_t offset) {
    apply_refusals();
    make_victims(1);
    store(place, offset);
    free_victims();
}

static void check_place(word *place, uintptr_t offset) {
    set_up(place, offset);
    expect_held();
    *place = 0;
    expect_reused();
}

static void global(void) {
    check_place(&in_bss, 0);
}

static void initialized_global(void) {
    check_place(&in_data, 0);
}

static void interior(void) {
    check_place(&in_bss, victim_size() - 1);
}

static void just_past(void) {
    check_place(&in_bss, victim_size());
}

static void tagged(void) {
    check_place(&in_bss, (uintptr_t)0xa5c3 << 48);
}

static void tls(void) {
    check_place(&in_tls, 0);
}

static void stack(void) {
    word local;
    check_place(&local, 0);
}

static void small_block(void) {
    check_place((word *)allocate(24) + 2, 0);
}

static void large_block(void) {
    check_place((word *)(allocate(3 * MIB) + 2 * MIB), 0);
}

static void program_break(void) {
    check_place((word *)sbrk(4096) + 8, 0);
}

static void private_mapping(void) {
    check_place(map_memory(MIB, MAP_PRIVATE), 0);
}

/* The page leaves the page tables, and keeps its contents. */
static void shared_mapping(void) {
    word *place = map_memory(MIB, MAP_SHARED);
    set_up(place, 0);
    CHECK(madvise((void *)place, MIB, MADV_DONTNEED) == 0);
    expect_held();
    *place = 0;
    expect_reused();
}

static void file_mapping(void) {
    int file = memfd_create("place", 0);
    CHECK(file >= 0 && ftruncate(file, 64 * KIB) == 0);
    /* Most of it lies past the end of the file, where a read would raise SIGBUS. */
    void *place = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    CHECK(place != MAP_FAILED);
    check_place(place, 0);
}

/* Writes to long code are not tracked, but a page that was patched is still scanned. */
static void patched_code(void) {
    int file = open("/proc/self/exe", O_RDONLY);
    word *place = mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    CHECK(place != MAP_FAILED);
    set_up(place, 0);
    CHECK(mprotect((void *)place, 2 * MIB, PROT_READ | PROT_EXEC) == 0);
    expect_held();
    CHECK(munmap((void *)place, 2 * MIB) == 0);
    expect_reused();
}

static void sparse_mapping(void) {
    char *start = map_memory(16 * GIB, MAP_PRIVATE | MAP_NORESERVE);
    check_place((word *)(start + 11 * GIB), 0);
    CHECK_AT_MOST("page_tables", status_bytes("VmPTE:"), 8 * MIB);
}

static void check_protected(int protection) {
    word *place = map_memory(MIB, MAP_PRIVATE);
    set_up(place, 0);
    CHECK(mprotect((void *)place, MIB, protection) == 0);
    expect_held();
    CHECK(munmap((void *)place, MIB) == 0);
    expect_reused();
}

static void read_only_mapping(void) {
    check_protected(PROT_READ);
}

static void inaccessible_mapping(void) {
    check_protected(PROT_NONE);
}

APART void move_by_realloc(void) {
    CHECK(realloc((void *)victim(0), 400 * victim_size()) != NULL);
}

static void left_by_realloc(void) {
    apply_refusals();
    make_victims(1);
    store(&in_bss, 0);
    /* A large block that grew in place would not be freed. */
    uintptr_t end = (in_bss + victim_size() + 16 * page_size()) & -page_size();
    (void)mmap((void *)end, page_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    move_by_realloc();
    expect_held();
}

/* Another thread holds the pointer in stage 2, and has dropped it in stage 4. */
static void *(*holder_body)(void *);

static void *holder(void *argument) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    await_stage(1);
    return holder_body(argument);
}

static void check_thread(void *(*body)(void *)) {
    apply_refusals();
    holder_body = body;
    pthread_t thread = start_thread(holder, NULL);
    make_victims(1);
    stage = 1;
    await_stage(2);
    free_victims();
    expect_held();
    stage = 3;
    await_stage(4);
    expect_reused();
    stage = 5;
    join_thread(thread);
}

static void *linger(void) {
    scrub();
    stage = 4;
    await_stage(5);
    return NULL;
}

/* Overwrites the scratch registers in which `store` had the pointer. */
APART void store_and_forget(word *place) {
    static word dummy;
    store(place, 0);
    store(&dummy, hidden[0] + 1);
    scrub();
}

static void *hold_at(word *place) {
    store_and_forget(place);
    stage = 2;
    await_stage(3);
    *place = 0;
    return linger();
}

static void *hold_on_stack(void *unused) {
    word local = (uintptr_t)unused;
    return hold_at(&local);
}

static void *hold_in_tls(void *unused) {
    (void)unused;
    return hold_at(&in_tls);
}

/* Inverts the hidden address, runs `put`, spins through stage 2, and runs `clear`. */
#if defined(__x86_64__)
#define SPIN_WITH(put, clear)                                                                   \
    __asm__ volatile("mov %1, %%r10; not %%r10;" put "; movl $2, %0; 1: pause; cmpl $3, %0;"    \
                     "jne 1b; xor %%r10, %%r10;" clear                                          \
                     : "+m"(stage) : "m"(hidden[0]) : "r10", "xmm9", "cc", "memory")
#define IN_REGISTER() SPIN_WITH("", "")
#define IN_VECTOR() SPIN_WITH("movq %%r10, %%xmm9; pslldq $8, %%xmm9; xor %%r10, %%r10", "pxor %%xmm9, %%xmm9")
#else
#define SPIN_WITH(put, clear)                                                                   \
    __asm__ volatile("ldr x10, %1; mvn x10, x10;" put "; mov w9, 2; str w9, %0; 1: ldr w9, %0;" \
                     "cmp w9, 3; b.ne 1b; mov x10, 0;" clear                                    \
                     : "+Q"(stage) : "Q"(hidden[0]) : "x9", "x10", "v20", "cc", "memory")
#define IN_REGISTER() SPIN_WITH("", "")
#define IN_VECTOR() SPIN_WITH("mov v20.d[1], x10; mov x10, 0", "movi v20.2d, 0")
#endif

static void *hold_in_register(void *unused) {
    (void)unused;
    IN_REGISTER();
    return linger();
}

static void *hold_in_vector(void *unused) {
    (void)unused;
    IN_VECTOR();
    return linger();
}

#if defined(__x86_64__)
/* Under the stack pointer, where only a function that calls no other keeps things. */
APART void spin_with_red_zone(void) {
    SPIN_WITH("mov %%r10, -120(%%rsp); xor %%r10, %%r10", "mov %%r10, -120(%%rsp)");
}
#else
APART void spin_with_red_zone(void) {
    IN_REGISTER();
}
#endif

static void *hold_in_red_zone(void *unused) {
    (void)unused;
    spin_with_red_zone();
    return linger();
}

static void other_stack(void) {
    check_thread(hold_on_stack);
}

static void other_tls(void) {
    check_thread(hold_in_tls);
}

static void other_register(void) {
    check_thread(hold_in_register);
}

static void other_vector(void) {
    check_thread(hold_in_vector);
}

static void other_red_zone(void) {
    check_thread(hold_in_red_zone);
}

/* The caller of the sweep has it in a register that calls preserve. */
static void own_register(void) {
    apply_refusals();
    make_victims(1);
    free_victims();
    scrub();
#if defined(__x86_64__)
    register uintptr_t kept __asm__("r15") = victim(0);
#else
    register uintptr_t kept __asm__("x28") = victim(0);
#endif
    __asm__ volatile("" : "+r"(kept));
    CHECK(s2alloc_sweep());
    CHECK(!victim_is_handed_out());
    __asm__ volatile("" : "+r"(kept));
}

static void *sweep_from_here(void *unused) {
    expect_held();
    return unused;
}

static void run_coroutine(void) {
    expect_held();
}

/* The sweep is called on a stack that is the upper part of a mapping, with the pointer under it. */
static void under_a_coroutine(void) {
    static ucontext_t outside, inside;
    char *memory = map_memory(MIB, MAP_PRIVATE);
    set_up((word *)memory, 0);
    CHECK(getcontext(&inside) == 0);
    inside.uc_stack = (stack_t){.ss_sp = memory + MIB / 2, .ss_size = MIB / 2};
    inside.uc_link = &outside;
    makecontext(&inside, run_coroutine, 0);
    CHECK(swapcontext(&outside, &inside) == 0);
}

static void under_a_given_stack(void) {
    char *memory = map_memory(MIB, MAP_PRIVATE);
    set_up((word *)memory, 0);
    join_thread(start_thread_on(memory + MIB / 2, MIB / 2, sweep_from_here));
}

/* The rest are places that do not count. */

APART void leave_deep_in_the_stack(void) {
    word frame[8 * KIB];
    store_and_forget(&frame[0]);
}

static void dead_stack(void) {
    apply_refusals();
    make_victims(1);
    leave_deep_in_the_stack();
    free_victims();
    expect_reused();
}

static void *leave_and_linger(void *unused) {
    (void)unused;
    await_stage(1);
    leave_deep_in_the_stack();
    return linger();
}

static void other_dead_stack(void) {
    apply_refusals();
    start_thread(leave_and_linger, NULL);
    make_victims(1);
    stage = 1;
    await_stage(4);
    free_victims();
    expect_reused();
}

APART void link_victims(void) {
    *(word *)victim(0) = victim(1);
    *(word *)victim(1) = victim(0);
}

static void freed_cycle(void) {
    apply_refusals();
    make_victims(2);
    link_victims();
    free_victims();
    expect_reused();
}

MAIN(CASE(global), CASE(initialized_global), CASE(interior), CASE(just_past), CASE(tagged), CASE(tls),
     CASE(stack), CASE(small_block), CASE(large_block), CASE(program_break), CASE(private_mapping),
     CASE(shared_mapping), CASE(file_mapping), CASE(sparse_mapping), CASE(read_only_mapping),
     CASE(inaccessible_mapping), CASE(patched_code), CASE(left_by_realloc), CASE(other_stack), CASE(other_tls),
     CASE(other_register), CASE(other_vector), CASE(other_red_zone), CASE(own_register),
     CASE(under_a_coroutine), CASE(under_a_given_stack), CASE(dead_stack), CASE(other_dead_stack),
     CASE(freed_cycle))
