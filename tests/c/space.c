/* Memory and address space follow what is live. Tables are cleared, so that a sweep finds no stale pointer. */
#include <sys/resource.h>
#include <ucontext.h>

#include "clear_of_4_gib.h"
#include "testing.h"

static void release_all(unsigned char **blocks, size_t count) {
    for (size_t i = 0; i < count; i++) {
        release(blocks[i]);
        blocks[i] = NULL;
    }
}

static size_t page_faults(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
    return (size_t)usage.ru_minflt;
}

/* `shrink FROM TO FILLED`: buffers of which so much is filled are shrunk and kept. */
static void shrink(void) {
    size_t from = numbers[0], to = numbers[1], filled = numbers[2], count = 24 * MIB / to;
    size_t before = resident_bytes();
    for (size_t i = 0; i < count; i++) {
        unsigned char *block = realloc(memset(allocate(from), 7, filled), to);
        CHECK(block != NULL && all_bytes_are(block, to < filled ? to : filled, 7));
    }
    CHECK_AT_MOST("resident", growth(before, resident_bytes()), 36 * MIB);
}

/* The bytes that a shrink cut off come back as zeros, and so does the old canary. */
static void shrink_and_grow(void) {
    const size_t full = 3 * MIB;
    for (size_t size = full - 1; size > 40 * KIB; size = size * 7 / 8) {
        unsigned char *block = realloc(allocate_filled(full, 7), size);
        CHECK(block != NULL && (block = realloc(block, full + 100)) != NULL);
        CHECK(all_bytes_are(block, size, 7) && all_bytes_are(block + size, full + 100 - size, 0));
        release(block);
    }
}

/* `sparse SIZE`: buffers of which only the head is used cost two pages each, round after round. */
static void sparse(void) {
    enum { BUFFERS = 1000 };
    unsigned char **blocks = pointer_table(BUFFERS);
    size_t before = resident_bytes();
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < BUFFERS; i++) {
            blocks[i] = memset(allocate(numbers[0]), 7, 64);
        }
        CHECK_AT_MOST("resident", growth(before, resident_bytes()), BUFFERS * 6 * page_size());
        release_all(blocks, BUFFERS);
    }
}

/* A freed large block's pages serve the next, so churn takes few faults. */
static void churn(void) {
    size_t size = numbers[0], before = 0;
    for (int round = 0; round < 40; round++) {
        before = round == 8 ? page_faults() : before;
        release(allocate_filled(size, 7));
    }
    CHECK_AT_MOST("faults", page_faults() - before, 32 * size / page_size() / 4);
}

/* `returned SIZE COUNT TRIM`: the blocks are freed in a scattered order. */
static void returned(void) {
    size_t size = numbers[0], count = numbers[1];
    unsigned char **blocks = pointer_table(count);
    size_t mapped = mapped_bytes(), tables = status_bytes("VmPTE:");
    for (size_t i = 0; i < count; i++) {
        *(blocks[i] = allocate(size)) = 7;
    }
    size_t all_tables = growth(tables, status_bytes("VmPTE:"));
    for (size_t step = 0; step < count; step++) {
        release_all(&blocks[step * 7919 % count], 1);
    }
    if (numbers[2]) {
        malloc_trim(0);
    }
    CHECK_AT_MOST("mapped", growth(mapped, mapped_bytes()), size * count / 2);
    /* Each large block in quarantine may keep a table. */
    size_t held = size > 64 * KIB ? 128 * page_size() : 0;
    CHECK_AT_MOST("page_tables", growth(tables, status_bytes("VmPTE:")), all_tables * (numbers[2] ? 1 : 3) / 4 + held);
}

/* The neighbours of unmapped sub-bags keep a guard, whatever fills the holes. */
static void guards_outlast_unmapping(void) {
    enum { BLOCKS = 20000, EVERY = 1000, SIZE = 4000 };
    unsigned char **blocks = pointer_table(BLOCKS);
    for (size_t i = 0; i < BLOCKS; i++) {
        blocks[i] = allocate(SIZE);
    }
    size_t before = mapped_bytes();
    for (size_t i = 0; i < BLOCKS; i += EVERY) {
        release_all(blocks + i + 1, EVERY - 1);
    }
    malloc_trim(0);
    CHECK(mapped_bytes() < before - 8 * MIB);
    catch_faults();
    for (size_t i = 0; i < 2 * BLOCKS; i += EVERY) {
        unsigned char *page = blocks[i % BLOCKS] - (uintptr_t)blocks[i % BLOCKS] % page_size(), state;
        ptrdiff_t step = i < BLOCKS ? (ptrdiff_t)page_size() : -(ptrdiff_t)page_size();
        while (readable(page)) {
            page += step;
        }
        CHECK(mincore(page, 1, &state) == 0);
    }
}

static void limit(int resource, size_t bytes) {
    CHECK(setrlimit(resource, &(struct rlimit){bytes, bytes}) == 0);
}

/* `room_gives_way RESOURCE`: a block has room to grow, and others lie in quarantine, when a third is wanted. */
static void room_gives_way(void) {
    unsigned char *grown = realloc(allocate(200 * MIB), 280 * MIB);
    CHECK(grown != NULL);
    grown[280 * MIB - 1] = 7;
    for (int i = 0; i < 8; i++) {
        release(allocate(10 * MIB));
    }
    limit((int)numbers[0], 640 * MIB);
    release(allocate(300 * MIB));
    CHECK(grown[280 * MIB - 1] == 7 && realloc(grown, 281 * MIB) != NULL);
}

/* `grow_in_steps STEP`: every move leaves addresses behind, and may copy. */
static void grow_in_steps(void) {
    const size_t most = 64 * MIB;
    size_t moved = 0;
    unsigned char *block = NULL;
    for (size_t size = numbers[0]; size <= most; size += numbers[0]) {
        unsigned char *before = opaque(block);
        CHECK((block = realloc(block, size)) != NULL);
        moved += block == before ? 0 : size;
    }
    CHECK_AT_MOST("moved", moved, 4 * most);
}

enum { COROUTINES = 600, STACK = 32 * 1024, BUFFER = 60000 };

static uintptr_t buffers[COROUTINES][4];
static size_t running;

static void use_buffers(void) {
    for (volatile size_t i = 0; i < COUNT(buffers[0]); i++) {
        unsigned char *buffer = allocate_filled(BUFFER, 7);
        buffers[running][i] = (uintptr_t)buffer;
        release(buffer);
    }
}

/* `coroutines IN_HEAP`: they run the same code on stacks of their own, so they reuse one context's few slots. */
static void coroutines(void) {
    static ucontext_t main_context, context;
    warm_up(16);
    for (running = 0; running < COROUTINES; running++) {
        CHECK(getcontext(&context) == 0);
        context.uc_stack.ss_sp = numbers[0] ? allocate(STACK) : map_memory(STACK, MAP_PRIVATE);
        context.uc_stack.ss_size = STACK;
        context.uc_link = &main_context;
        makecontext(&context, use_buffers, 0);
        CHECK(swapcontext(&main_context, &context) == 0);
    }
    uintptr_t *all = buffers[0];
    size_t slots = 1;
    qsort(all, sizeof buffers / sizeof *all, sizeof *all, by_address);
    for (size_t i = 1, first = 0; i < sizeof buffers / sizeof *all; i++) {
        first = all[i] - all[first] < BUFFER ? first : (slots++, i);
    }
    /* Stacks that happen to lie just below the thread's control block pass for its own. */
    CHECK_AT_MOST("slots", slots, COROUTINES / 3);
}

void *s2alloc_malloc_in(uint64_t context, size_t size) __attribute__((weak));

/* Each context uses its buffers once, and never again. */
static void idle_contexts(void) {
    warm_up(16);
    size_t before = resident_bytes();
    for (uint64_t name = 0; name < 1000; name++) {
        for (int i = 0; i < 3; i++) {
            release(memset(s2alloc_malloc_in(name, BUFFER), 7, BUFFER));
        }
    }
    CHECK_AT_MOST("resident", growth(before, resident_bytes()), 1000 * 3 * BUFFER / 2);
}

MAIN(CASE(shrink), CASE(shrink_and_grow), CASE(sparse), CASE(churn), CASE(returned), CASE(guards_outlast_unmapping),
     CASE(room_gives_way), CASE(grow_in_steps), CASE(coroutines), CASE(idle_contexts))
