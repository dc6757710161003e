/* Mistakes that must end the process: `misuse CASE SIZE WARM [INDEX]`.
 *
 * Each case prints the pointer that it misuses as `block`, and `armed` once the mistake may be
 * noticed. To return is to have gone unnoticed. tests/guarantees/rust_misuse.rs is its twin. */
#include "testing.h"

#define SIZE numbers[0]
#define WARM numbers[1]
#define INDEX numbers[2]

static unsigned char *named(void *block) {
    say("block=%p", block);
    return opaque(block);
}

static unsigned char *new_block(void) {
    if (WARM) {
        warm_up(SIZE);
    }
    return allocate_filled(SIZE, 'x');
}

static unsigned char *freed_block(void) {
    unsigned char *block = named(new_block());
    release(block);
    return block;
}

static void bad_free(void *block) {
    say("armed");
    release(block);
}

static void bad_realloc(void *block, size_t size) {
    say("armed");
    say("moved=%p", realloc(block, size));
}

static void *free_it(void *block) {
    free(block);
    return NULL;
}

static void double_free(void) {
    bad_free(freed_block());
}

static void double_free_after_other_frees(void) {
    unsigned char *others[8];
    for (size_t i = 0; i < COUNT(others); i++) {
        others[i] = allocate(SIZE);
    }
    unsigned char *block = freed_block();
    for (size_t i = 0; i < COUNT(others); i++) {
        free(others[i]);
    }
    bad_free(block);
}

static pthread_barrier_t freed;

static void *free_when_freed(void *block) {
    pthread_barrier_wait(&freed);
    bad_free(block);
    return NULL;
}

static void double_free_across_threads(void) {
    unsigned char *block = named(new_block());
    pthread_barrier_init(&freed, NULL, 2);
    pthread_t second = start_thread(free_when_freed, block);
    join_thread(start_thread(free_it, block));
    pthread_barrier_wait(&freed);
    join_thread(second);
}

static void realloc_freed(void) {
    bad_realloc(freed_block(), SIZE + 1);
}

static void free_interior(void) {
    bad_free(named(new_block() + INDEX));
}

static void realloc_interior(void) {
    bad_realloc(named(new_block() + INDEX), SIZE);
}

/* By INDEX: on the stack, in a global, in the program's own mapping, or in no mapping. */
static unsigned char *foreign(unsigned char *on_stack) {
    static _Alignas(16) unsigned char global[64];
    void *places[] = {on_stack, global, map_memory(64 * KIB, MAP_PRIVATE), (void *)4096};
    release(new_block());
    return named(places[INDEX]);
}

static void free_foreign(void) {
    _Alignas(16) unsigned char local[64] = {0};
    bad_free(foreign(local));
}

static void realloc_foreign(void) {
    _Alignas(16) unsigned char local[64] = {0};
    bad_realloc(foreign(local), SIZE);
}

static unsigned char *overflowed(void *block, unsigned char byte) {
    CHECK(block != NULL);
    named(block)[SIZE] = byte;
    return opaque(block);
}

static void overflow_by_nul(void) {
    bad_free(overflowed(new_block(), 0));
}

static void overflow_by_letter(void) {
    bad_free(overflowed(new_block(), 'A'));
}

static void overflow_of_zeroed(void) {
    bad_free(overflowed(calloc(1, SIZE), 0));
}

static void overflow_of_aligned(void) {
    bad_free(overflowed(aligned_alloc(INDEX, SIZE), 0));
}

static void overflow_after_realloc_from(void) {
    bad_free(overflowed(realloc(allocate(INDEX), SIZE), 0));
}

static void overflow_before_realloc_to(void) {
    bad_realloc(overflowed(new_block(), 0), INDEX);
}

static void free_with_size(void) {
    unsigned char *block = named(new_block());
    say("armed");
    free_sized(block, INDEX);
}

static void free_aligned_with_size(void) {
    unsigned char *block = named(aligned_alloc(64, SIZE));
    say("armed");
    free_aligned_sized(block, 64, INDEX);
}

/* Allocates and frees one block at a time, which comes upon each slot of the window (all but once
 * in 10^30), and then in ever larger batches. Exits if `damaged` is handed out. */
static void churn(const unsigned char *damaged) {
    static unsigned char *batch[1 << 16];
    say("armed");
    size_t singles = 20000;
    for (size_t count = 1; count <= COUNT(batch) && count * SIZE <= 256 * MIB;) {
        for (size_t i = 0; i < count; i++) {
            batch[i] = allocate(SIZE);
            if (damaged != NULL && overlap(batch[i], damaged, SIZE)) {
                say("the damaged slot was handed out");
                _exit(0);
            }
        }
        for (size_t i = 0; i < count; i++) {
            free(batch[i]);
        }
        if (singles == 0 || --singles == 0) {
            count *= 2;
        }
    }
}

static void write_after_free(void) {
    unsigned char *block = freed_block();
    block[INDEX] ^= 0x41;
    churn(block);
}

static void *damage_and_end(void *unused) {
    (void)unused;
    unsigned char *block = freed_block();
    block[INDEX] ^= 0x41;
    return block;
}

static void *churn_on_thread(void *damaged) {
    churn(damaged);
    return NULL;
}

static void write_after_free_by_finished_thread(void) {
    void *block = join_thread(start_thread(damage_and_end, NULL));
    /* The window that holds the slot may pass to either of the next two threads. */
    join_thread(start_thread(churn_on_thread, block));
    churn(block);
}

static unsigned char **allocate_two_megabytes(size_t *count) {
    *count = 2 * MIB / (SIZE + 16);
    unsigned char **blocks = pointer_table(*count);
    for (size_t i = 0; i < *count; i++) {
        blocks[i] = allocate_filled(SIZE, 'x');
    }
    return blocks;
}

static void allocate_until_reused(const unsigned char *block, size_t most) {
    for (size_t i = 0; i < most; i++) {
        if (overlap(allocate(SIZE), block, SIZE)) {
            say("the damaged slot was handed out");
            return;
        }
    }
}

/* The damaged slot lies amid megabytes of free ones, whose pages go back to the system. */
static void damage_amid_free_pages(bool before_trim) {
    size_t count;
    unsigned char **blocks = allocate_two_megabytes(&count);
    unsigned char *block = named(blocks[count / 2]);
    for (size_t i = 0; i < count; i++) {
        free(blocks[i]);
    }
    if (!before_trim) {
        malloc_trim(0);
    }
    block[INDEX] ^= 0x41;
    say("armed");
    if (before_trim) {
        malloc_trim(0);
    }
    allocate_until_reused(block, 8 * count);
}

static void write_after_free_before_trim(void) {
    damage_amid_free_pages(true);
}

static void write_after_free_after_trim(void) {
    damage_amid_free_pages(false);
}

/* The damaged page has gone already when the rest of its sub-bag follows. */
static void write_after_free_between_trims(void) {
    size_t count;
    unsigned char **blocks = allocate_two_megabytes(&count);
    unsigned char *block = named(blocks[count / 2]);
    /* Only the blocks near it go at first, so its sub-bag stays in use. */
    for (size_t i = 0; i < count; i++) {
        if (overlap(blocks[i], block, 6 * KIB + 2 * SIZE)) {
            free(blocks[i]);
            blocks[i] = NULL;
        }
    }
    malloc_trim(0);
    block[INDEX] ^= 0x41;
    say("armed");
    for (size_t i = 0; i < count; i++) {
        free(blocks[i]);
    }
    malloc_trim(0);
    allocate_until_reused(block, 8 * count);
}

/* Fills 64 freed blocks with the byte INDEX. */
static void fill_after_free(void) {
    unsigned char *blocks[64];
    for (size_t i = 0; i < COUNT(blocks); i++) {
        blocks[i] = allocate(SIZE);
    }
    for (size_t i = 0; i < COUNT(blocks); i++) {
        release(blocks[i]);
        /* Not by memset, which strict would stop. */
        for (size_t at = 0; at < SIZE; at++) {
            ((volatile unsigned char *)blocks[i])[at] = (unsigned char)INDEX;
        }
    }
    churn(NULL);
}

/* Of two blocks that share a slot in turn, the later one starts further in: the byte before it
 * is the slot's slack. */
static void underflow(void) {
    static unsigned char *earlier[20000];
    unsigned char *block = new_block();
    bool is_further_in = false;
    for (size_t count = 0; !is_further_in;) {
        CHECK(count < COUNT(earlier));
        release(earlier[count++] = block);
        block = allocate(SIZE);
        for (size_t i = 0; i < count; i++) {
            is_further_in |= earlier[i] < block && overlap(block, earlier[i], SIZE);
        }
    }
    named(block)[-1] = 'A';
    say("armed");
    release(block);
    churn(block);
}

static void read_stale(const volatile unsigned char *block) {
    say("armed");
    say("read=%d", block[INDEX]);
}

static void read_freed(void) {
    read_stale(freed_block());
}

static void write_freed(void) {
    volatile unsigned char *block = freed_block();
    say("armed");
    block[INDEX] = 0;
}

static void read_freed_after_allocations(void) {
    unsigned char *block = freed_block();
    for (int i = 0; i < 8; i++) {
        allocate_filled(SIZE, 'y');
    }
    read_stale(block);
}

static void read_left_by_realloc(void) {
    unsigned char *block = named(new_block());
    unsigned char *grown = block;
    for (size_t size = 2 * SIZE; grown == block; size *= 2) {
        grown = realloc(opaque(block), size);
        CHECK(grown != NULL);
    }
    read_stale(block);
}

static void write_runaway(void) {
    volatile unsigned char *block = named(new_block());
    say("armed");
    for (size_t i = 0; i <= SIZE + MIB; i++) {
        block[i] = 'A';
    }
    _exit(0);
}

MAIN(CASE(double_free), CASE(double_free_after_other_frees), CASE(double_free_across_threads),
     CASE(realloc_freed), CASE(free_interior), CASE(realloc_interior), CASE(free_foreign),
     CASE(realloc_foreign), CASE(overflow_by_nul), CASE(overflow_by_letter),
     CASE(overflow_of_zeroed), CASE(overflow_of_aligned), CASE(overflow_after_realloc_from),
     CASE(overflow_before_realloc_to), CASE(free_with_size), CASE(free_aligned_with_size),
     CASE(write_after_free), CASE(write_after_free_by_finished_thread),
     CASE(write_after_free_before_trim), CASE(write_after_free_after_trim), CASE(write_after_free_between_trims),
     CASE(fill_after_free), CASE(underflow), CASE(read_freed), CASE(write_freed), CASE(read_freed_after_allocations),
     CASE(read_left_by_realloc), CASE(write_runaway))
