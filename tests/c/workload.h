/* A correct program's use of the heap: seeded calls of every kind, with contents checked. */
#ifndef WORKLOAD_H
#define WORKLOAD_H

#include "testing.h"

/* Every byte of a live block is `fill`. An empty one has no `bytes`. */
struct block {
    unsigned char *bytes;
    size_t size;
    unsigned char fill;
};

struct workload {
    uint64_t random_state;
    bool may_fail;   /* whether NULL is an acceptable answer */
    size_t failures; /* how often it was the answer */
};

/* Knuth's MMIX generator, of which only the upper bits are good. */
static inline size_t random_below(struct workload *work, size_t bound) {
    work->random_state = work->random_state * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(work->random_state >> 33) % bound;
}

/* Mostly small, as in real programs; about one in 250 is a large block. */
static inline size_t random_size(struct workload *work) {
    size_t roll = random_below(work, 200);
    size_t bound = roll == 0 ? 400 * KIB : roll < 5 ? 64 * KIB : roll < 40 ? 4 * KIB : 256;
    return 1 + random_below(work, bound);
}

static inline void check_block(const struct block *block) {
    CHECK(all_bytes_are(block->bytes, block->size, block->fill));
}

static inline void free_block(struct block *block) {
    check_block(block);
    free(block->bytes);
    *block = (struct block){0};
}

static inline void free_blocks(struct block *blocks, size_t count) {
    for (size_t i = 0; i < count; i++) {
        free_block(&blocks[i]);
    }
}

/* Whether the call that returned `bytes` succeeded. */
static inline bool granted(struct workload *work, const void *bytes) {
    if (bytes == NULL) {
        CHECK(work->may_fail && errno == ENOMEM);
        work->failures++;
    }
    return bytes != NULL;
}

static inline void adopt(struct workload *work, struct block *block, void *bytes, size_t size) {
    CHECK(is_aligned(bytes, 16) && malloc_usable_size(bytes) >= size);
    *block = (struct block){bytes, size, (unsigned char)(1 + random_below(work, 255))};
    memset(bytes, block->fill, size);
}

static inline void resize_block(struct workload *work, struct block *block, size_t size) {
    check_block(block);
    errno = 0;
    void *bytes = realloc(opaque(block->bytes), size);
    if (granted(work, bytes)) {
        CHECK(all_bytes_are(bytes, size < block->size ? size : block->size, block->fill));
        adopt(work, block, bytes, size);
    }
}

/* Frees the block and makes a new one, by malloc, calloc or aligned_alloc. */
static inline void replace_block(struct workload *work, struct block *block, size_t size) {
    free_block(block);
    size_t roll = random_below(work, 8);
    size_t alignment = roll == 0 ? (size_t)32 << random_below(work, 9) : 16;
    errno = 0;
    void *bytes = roll == 0   ? aligned_alloc(alignment, size)
                  : roll == 1 ? calloc(1, size)
                              : malloc(size);
    if (granted(work, bytes)) {
        CHECK(is_aligned(bytes, alignment));
        CHECK(roll != 1 || all_bytes_are(bytes, size, 0));
        adopt(work, block, bytes, size);
    }
}

/* Makes `steps` random changes to a table of blocks. */
static inline void mix(struct workload *work, struct block *blocks, size_t count, size_t steps) {
    for (size_t step = 0; step < steps; step++) {
        struct block *block = &blocks[random_below(work, count)];
        size_t roll = random_below(work, 8);
        if (roll == 0) {
            free_block(block);
        } else if (roll == 1) {
            resize_block(work, block, random_size(work));
        } else if (roll == 2) {
            resize_block(work, block, block->size + 1 + random_below(work, 24));
        } else {
            replace_block(work, block, random_size(work));
        }
    }
}

/* Goes down each path on which the allocator asks something of the kernel, and frees all. */
static inline void tour(struct workload *work) {
    struct block blocks[256] = {0};
    mix(work, blocks, COUNT(blocks), 300);

    /* Enough of one class to fill several sub-bags, and to be given back and taken again. */
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT(blocks); i++) {
            replace_block(work, &blocks[i], round == 0 ? 20 * KIB : 9 * KIB);
        }
        for (size_t i = 0; i < COUNT(blocks); i++) {
            if (i % 32 != 0) {
                free_block(&blocks[i]);
            }
        }
        malloc_trim(0);
    }

    /* Large blocks that inherit pages, grow, shrink and become small. */
    const size_t sizes[] = {100 * KIB, 110 * KIB, 300 * KIB, 1500 * KIB, 200 * KIB, 100};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        replace_block(work, &blocks[1], sizes[i]);
        replace_block(work, &blocks[1], sizes[i]);
        resize_block(work, &blocks[2], sizes[i]);
    }

    /* Too large to touch all over: a lazy one and a widely aligned one. */
    unsigned char *lazy = calloc(1, 64 * MIB);
    if (granted(work, lazy)) {
        CHECK(lazy[0] == 0 && lazy[64 * MIB - 1] == 0);
    }
    void *aligned = aligned_alloc(4 * MIB, 100);
    if (granted(work, aligned)) {
        CHECK(is_aligned(memset(aligned, 1, 100), 4 * MIB));
    }
    free(lazy);
    free(aligned);
    free_blocks(blocks, COUNT(blocks));
    malloc_trim(0);
}

#endif
