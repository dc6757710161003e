/* Each case has another thread keep moving the only pointers to freed blocks, or the memory that
 * they are in, while sweeps run. A pointer that one sweep misses is lost for good. */
#include "sweep.h"

enum { SWEEPS = 12, PAGE = 4096 };

/* Enough that a scan takes many moves. */
#define FIELD_BYTES (16 * MIB)

static uintptr_t *field;

static uintptr_t *full_mapping(size_t size) {
    return memset(map_memory(size, MAP_PRIVATE), 0, size);
}

/* Each victim has its own word in every page. */
static volatile uintptr_t *spot(size_t page, size_t index) {
    return &field[page * PAGE / sizeof *field + index];
}

APART void plant(void) {
    for (size_t i = 0; i < victims; i++) {
        *spot(i, i) = victim(i);
    }
}

static void race(void *(*mover)(void *)) {
    apply_refusals();
    field = full_mapping(FIELD_BYTES);
    make_victims(MOST_VICTIMS);
    plant();
    free_victims();
    /* A stop by signal leaves the mover's registers on its stack. libc would keep a stack of its own
     * after the thread had ended, and those copies would hold the victims for good. */
    void *stack = map_memory(MIB, MAP_PRIVATE);
    pthread_t thread = start_thread_on(stack, MIB, mover);
    for (int i = 0; i < SWEEPS; i++) {
        sweep();
    }
    CHECK(!victim_is_handed_out());
    stage = 1;
    join_thread(thread);
    CHECK(munmap(stack, MIB) == 0 && munmap(field, FIELD_BYTES) == 0);
    expect_reused();
}

static void *move_between_pages(void *unused) {
    size_t pages[MOST_VICTIMS];
    for (size_t i = 0; i < victims; i++) {
        pages[i] = i;
    }
    for (uint64_t state = 1; stage == 0;) {
        for (size_t i = 0; i < victims; i++) {
            state = state * 6364136223846793005u + 1;
            uintptr_t pointer = *spot(pages[i], i);
            *spot(pages[i], i) = 0;
            pages[i] = (state >> 33) % (FIELD_BYTES / PAGE);
            *spot(pages[i], i) = pointer;
        }
        usleep(100);
    }
    return unused;
}

/* To and fro, with no write that could be tracked. */
static void *move_by_mremap(void *unused) {
    void *other = full_mapping(FIELD_BYTES);
    while (stage == 0) {
        void *left = field;
        field = mremap(left, FIELD_BYTES, FIELD_BYTES, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, other);
        CHECK(field == other);
        other = left;
        usleep(300);
    }
    return unused;
}

static void *move_to_new_mappings(void *unused) {
    while (stage == 0) {
        uintptr_t *next = map_memory(FIELD_BYTES, MAP_PRIVATE);
        memcpy(next, field, MOST_VICTIMS * PAGE);
        CHECK(munmap(field, FIELD_BYTES) == 0);
        field = next;
    }
    return unused;
}

static void *flip_protection(void *unused) {
    while (stage == 0) {
        CHECK(mprotect(field, FIELD_BYTES, PROT_NONE) == 0);
        usleep(200);
        CHECK(mprotect(field, FIELD_BYTES, PROT_READ | PROT_WRITE) == 0);
        usleep(200);
    }
    return unused;
}

/* The pointers are in a block that keeps being resized, to and from the sizes of large blocks. */
static void *move_by_realloc(void *unused) {
    size_t used = MOST_VICTIMS * sizeof *field;
    uintptr_t *block = (uintptr_t *)allocate(used);
    for (size_t i = 0; i < victims; i++) {
        block[i] = *spot(i, i);
        *spot(i, i) = 0;
    }
    for (size_t step = 0; stage == 0; step++) {
        block = realloc(block, used << step % 12);
        CHECK(block != NULL);
        usleep(100);
    }
    memset(block, 0, used);
    return unused;
}

/* Each thread carries one pointer as its argument, and hands it to a new thread before it ends. */
static atomic_int runners;

static void *relay(void *pointer) {
    if (stage == 0) {
        CHECK(pthread_detach(start_thread(relay, pointer)) == 0);
    } else {
        runners--;
    }
    return NULL;
}

static void *start_relays(void *unused) {
    for (size_t i = 0; i < 3; i++) {
        runners++;
        CHECK(pthread_detach(start_thread(relay, (void *)*spot(i, i))) == 0);
        *spot(i, i) = 0;
    }
    while (runners > 0) {
        usleep(1000);
    }
    return unused;
}

static void between_pages(void) {
    race(move_between_pages);
}

static void by_mremap(void) {
    race(move_by_mremap);
}

static void to_new_mappings(void) {
    race(move_to_new_mappings);
}

static void behind_protection(void) {
    race(flip_protection);
}

static void by_realloc(void) {
    race(move_by_realloc);
}

static void between_threads(void) {
    race(start_relays);
}

MAIN(CASE(between_pages), CASE(by_mremap), CASE(to_new_mappings), CASE(behind_protection), CASE(by_realloc),
     CASE(between_threads))
