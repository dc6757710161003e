/* How much of its caller's stack each call uses.
 *
 * Link with `-z now`: binding a symbol lazily saves every register on the stack. */
#include <limits.h>

#include "testing.h"

#include "s2alloc.h"

/* The library is preloaded. */
#pragma weak s2alloc_stats
#pragma weak s2alloc_verify

#define STACK_BYTES (256 * KIB)
#define PAINT 0xa5

static unsigned char *stack;
static FILE *stream;

/* One measurement: `work` runs in a new thread, after `prepare`. */
struct trial {
    const char *name;
    void (*prepare)(void);
    void (*work)(void);
    bool includes_exit;
    uintptr_t top, lowest;
};

static inline __attribute__((always_inline)) uintptr_t stack_pointer(void) {
    uintptr_t pointer;
#ifdef __x86_64__
    __asm__ volatile("mov %%rsp, %0" : "=r"(pointer));
#else
    __asm__ volatile("mov %0, sp" : "=r"(pointer));
#endif
    return pointer;
}

static inline __attribute__((always_inline)) uintptr_t lowest_written(void) {
    const volatile unsigned char *byte = stack;
    while (*byte == PAINT) {
        byte++;
    }
    return (uintptr_t)byte;
}

static void *paint_and_work(void *argument) {
    struct trial *trial = argument;
    trial->prepare();
    trial->top = stack_pointer();
    for (volatile unsigned char *byte = stack; (uintptr_t)byte < trial->top; byte++) {
        *byte = PAINT;
    }
    trial->work();
    trial->lowest = lowest_written();
    return NULL;
}

/* Includes the few words of `work`'s own frame. */
static size_t depth_of(struct trial *trial) {
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) == 0);
    CHECK(pthread_attr_setstack(&attributes, stack, STACK_BYTES) == 0);
    CHECK(pthread_create(&thread, &attributes, paint_and_work, trial) == 0);
    join_thread(thread);
    pthread_attr_destroy(&attributes);
    return trial->top - (trial->includes_exit ? lowest_written() : trial->lowest);
}

static const size_t SMALL[] = {1, 24, 100, 1000, 5000, 30000};
static const size_t LARGE[] = {200 * KIB, MIB, 40 * MIB};
static unsigned char *blocks[20000];
static size_t held;

/* Not `CHECK`, whose `say` might be inlined, buffer and all. */
static void hold(void *block) {
    if (block == NULL || held == COUNT(blocks)) {
        _exit(3);
    }
    blocks[held++] = block;
}

static void free_held(void) {
    while (held > 0) {
        free(blocks[--held]);
    }
}

static void nothing(void) {}

/* Takes a new thread through its quiet start, until it has a cache. */
static void first_calls(void) {
    for (size_t i = 0; i < 3000; i++) {
        hold(malloc(SMALL[i % COUNT(SMALL)]));
        free(blocks[--held]);
    }
}

/* Enough of each size to need refills and new sub-bags. */
static void hold_small(void *(*get)(size_t)) {
    for (size_t i = 0; i < COUNT(SMALL); i++) {
        for (size_t count = SMALL[i] <= 1000 ? 4000 : 300; count > 0; count--) {
            hold(get(SMALL[i]));
        }
    }
}

static void hold_large(void *(*get)(size_t)) {
    for (size_t i = 0; i < 4 * COUNT(LARGE); i++) {
        hold(get(LARGE[i % COUNT(LARGE)]));
    }
}

static void *zeroed(size_t size) {
    return calloc(1, size);
}

static void *aligned(size_t size) {
    return memalign(size < LARGE[0] ? 256 : 2 * MIB, size);
}

static void small_malloc(void) { hold_small(malloc); }
static void small_calloc(void) { hold_small(zeroed); }
static void small_memalign(void) { hold_small(aligned); }
static void large_malloc(void) { hold_large(malloc); }
static void large_calloc(void) { hold_large(zeroed); }
static void large_memalign(void) { hold_large(aligned); }

/* Each block takes the sizes in turn, so that it grows and shrinks. */
static void resize_held(const size_t *sizes, size_t count) {
    for (size_t i = 0; i < held; i++) {
        for (size_t step = 0; step < count; step++) {
            blocks[i] = realloc(blocks[i], sizes[step]);
            if (blocks[i] == NULL) {
                _exit(3);
            }
        }
    }
}

static void small_realloc(void) {
    static const size_t sizes[] = {100, 104, 700, 8};
    resize_held(sizes, COUNT(sizes));
}

static void large_realloc(void) {
    static const size_t sizes[] = {MIB, MIB + 100, 3 * MIB, 300 * KIB, 100, MIB};
    resize_held(sizes, COUNT(sizes));
}

/* Leaves live and free memory of every kind. */
static void use_the_heap(void) {
    small_malloc();
    large_malloc();
    free_held();
    for (size_t size = 1; size < MIB; size += 1 + size / 16) {
        hold(malloc(size));
    }
}

static void trim(void) { malloc_trim(0); }
static void verify(void) { s2alloc_verify(); }
static void info(void) { malloc_info(0, stream); }

static void stats(void) {
    static s2alloc_stats_t figures;
    s2alloc_stats(&figures, sizeof figures);
}

static void narrow_mallinfo(void) {
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    mallinfo();
}

#if __GLIBC_PREREQ(2, 33)
static void wide_mallinfo(void) { mallinfo2(); }
#endif

/* Prints each trial's depth. */
static void measure(struct trial *trials, size_t count) {
    stack = map_memory(STACK_BYTES, MAP_PRIVATE);
    for (size_t i = 0; i < count; i++) {
        say("%s=%zu", trials[i].name, depth_of(&trials[i]));
        free_held();
    }
}

#define TRIAL(label, before, call) {.name = label, .prepare = before, .work = call}

static void allocation(void) {
    struct trial trials[] = {
        TRIAL("first_calls", nothing, first_calls),
        TRIAL("small_malloc", first_calls, small_malloc),
        TRIAL("small_calloc", first_calls, small_calloc),
        TRIAL("small_memalign", first_calls, small_memalign),
        TRIAL("small_realloc", small_malloc, small_realloc),
        TRIAL("small_free", small_malloc, free_held),
        TRIAL("large_malloc", nothing, large_malloc),
        TRIAL("large_calloc", nothing, large_calloc),
        TRIAL("large_memalign", nothing, large_memalign),
        TRIAL("large_realloc", large_malloc, large_realloc),
        TRIAL("large_free", large_malloc, free_held),
        {.name = "thread_exit", .prepare = use_the_heap, .work = nothing, .includes_exit = true},
    };
    measure(trials, COUNT(trials));
}

static void upkeep(void) {
    struct trial trials[] = {
        TRIAL("malloc_trim", use_the_heap, trim),
        TRIAL("s2alloc_verify", use_the_heap, verify),
    };
    measure(trials, COUNT(trials));
}

static void statistics(void) {
    /* With a buffer that holds the whole document, libc only copies. */
    static char buffer[64 * KIB];
    stream = fopen("/dev/null", "w");
    CHECK(stream != NULL && setvbuf(stream, buffer, _IOFBF, sizeof buffer) == 0 && fputs("\n", stream) >= 0);
    /* The table of `malloc_stats` is not to be taken for a report. */
    CHECK(dup2(fileno(stream), STDERR_FILENO) >= 0);
    struct trial trials[] = {
        TRIAL("mallinfo", use_the_heap, narrow_mallinfo),
#if __GLIBC_PREREQ(2, 33)
        TRIAL("mallinfo2", use_the_heap, wide_mallinfo),
#endif
        TRIAL("malloc_info", use_the_heap, info),
        TRIAL("malloc_stats", use_the_heap, malloc_stats),
        TRIAL("s2alloc_stats", use_the_heap, stats),
    };
    measure(trials, COUNT(trials));
}

static void *allocate_in_every_way(void *unused) {
    first_calls();
    small_calloc();
    small_realloc();
    free_held();
    large_memalign();
    large_realloc();
    free_held();
    return unused;
}

static void smallest_stack(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) == 0);
    CHECK(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN) == 0);
    CHECK(pthread_create(&thread, &attributes, allocate_in_every_way, NULL) == 0);
    join_thread(thread);
}

MAIN(CASE(allocation), CASE(upkeep), CASE(statistics), CASE(smallest_stack))
