/* The contract of the C interface, clause by clause. */
#include <dlfcn.h>

#include "testing.h"

static const size_t sizes[] = {1, 15, 16, 17, 100, 256, 1000, 4096, 20000, 65536, 65537, MIB};

#define FOR_EACH_SIZE(size) \
    for (size_t index_ = 0, size; index_ < COUNT(sizes) && (size = sizes[index_]); index_++)

#define CHECK_ENOMEM(call)                        \
    do {                                          \
        errno = 0;                                \
        CHECK((call) == NULL && errno == ENOMEM); \
    } while (0)

static void check_and_free(void *block, size_t alignment, size_t size) {
    CHECK(is_aligned(block, alignment) && is_aligned(block, 16));
    CHECK(malloc_usable_size(block) >= size);
    memset(block, 0xff, size);
    free(block);
}

static void blocks_are_16_byte_aligned(void) {
    for (size_t size = 0; size <= MIB; size += 1 + size / 64) {
        check_and_free(malloc(size), 16, size);
        check_and_free(calloc(size, 1), 16, size);
        check_and_free(realloc(malloc(8), size + 1), 16, size + 1);
        check_and_free(reallocarray(NULL, size, 2), 16, 2 * size);
        check_and_free(aligned_alloc(1, size), 16, size);
    }
}

static void impossible_sizes_give_enomem(void) {
    const size_t half = PTRDIFF_MAX;
    const size_t impossible[] = {SIZE_MAX,        SIZE_MAX - 1,   SIZE_MAX - 15, SIZE_MAX - 4096,
                                 SIZE_MAX - 8192, SIZE_MAX - MIB, half + 1,      half,
                                 half - 4096,     half / 2,       half / 16};
    for (size_t i = 0; i < COUNT(impossible); i++) {
        size_t size = opaque_size(impossible[i]);
        void *untouched = &untouched;
        CHECK_ENOMEM(malloc(size));
        CHECK_ENOMEM(calloc(1, size));
        CHECK_ENOMEM(realloc(NULL, size));
        CHECK_ENOMEM(reallocarray(NULL, size, 1));
        CHECK_ENOMEM(aligned_alloc(64, size));
        CHECK_ENOMEM(memalign(GIB, size));
        CHECK_ENOMEM(valloc(size));
        CHECK_ENOMEM(pvalloc(size));
        errno = 0;
        CHECK(posix_memalign(&untouched, 2 * MIB, size) == ENOMEM && untouched == &untouched && errno == ENOMEM);
    }
    CHECK_ENOMEM(memalign(opaque_size(half + 1), 1));
    CHECK_ENOMEM(memalign(opaque_size(half + 1), opaque_size(half)));
}

static void empty_blocks_are_unique(void) {
    void *blocks[900];
    for (size_t i = 0; i < COUNT(blocks); i += 3) {
        blocks[i] = malloc(0);
        blocks[i + 1] = realloc(NULL, 0);
        blocks[i + 2] = calloc(0, 8);
    }
    qsort(blocks, COUNT(blocks), sizeof *blocks, by_address);
    for (size_t i = 0; i < COUNT(blocks); i++) {
        CHECK(is_aligned(blocks[i], 16) && (i == 0 || blocks[i] != blocks[i - 1]));
    }
    for (size_t i = 0; i < COUNT(blocks); i++) {
        free(blocks[i]);
    }
}

/* Locked pages make the madvise inside free fail. */
static void free_leaves_errno_alone(void) {
    FOR_EACH_SIZE(size) {
        unsigned char *blocks[100];
        for (size_t i = 0; i < COUNT(blocks); i++) {
            blocks[i] = allocate(size);
        }
        CHECK(mlock(blocks[0], 1) == 0);
        errno = EDOM;
        for (size_t i = 0; i < COUNT(blocks); i += 2) {
            free(blocks[i]);
            free_sized(blocks[i + 1], size);
        }
        free(NULL);
        free_sized(NULL, 0);
        free_aligned_sized(NULL, 16, 0);
        CHECK(errno == EDOM);
    }
}

static void realloc_to_the_same_size_stays(void) {
    FOR_EACH_SIZE(size) {
        unsigned char *plain = allocate_filled(size, 7);
        unsigned char *aligned = aligned_alloc(4096, size);
        CHECK(realloc(opaque(plain), size) == plain && all_bytes_are(plain, size, 7));
        CHECK(realloc(opaque(aligned), size) == aligned);
    }
}

/* Ends in a report: the block was freed already. */
static void realloc_to_zero_frees(void) {
    unsigned char *block = allocate(numbers[0]);
    CHECK(realloc(opaque(block), 0) == NULL);
    say("armed");
    free(block);
}

static void failed_realloc_leaves_the_block(void) {
    FOR_EACH_SIZE(size) {
        unsigned char *block = allocate_filled(size, 7);
        CHECK_ENOMEM(realloc(opaque(block), opaque_size(SIZE_MAX)));
        CHECK_ENOMEM(realloc(opaque(block), opaque_size(PTRDIFF_MAX / 16)));
        CHECK_ENOMEM(reallocarray(opaque(block), opaque_size(SIZE_MAX / 2 + 2), 2));
        CHECK(all_bytes_are(block, size, 7));
        free_sized(block, size);
    }
}

static void realloc_keeps_the_contents(void) {
    static unsigned char pattern[MIB];
    for (size_t i = 0; i < MIB; i++) {
        pattern[i] = (unsigned char)(i % 251);
    }
    FOR_EACH_SIZE(from) {
        FOR_EACH_SIZE(to) {
            void *block = realloc(memcpy(allocate(from), pattern, from), to);
            CHECK(block != NULL && memcmp(block, pattern, from < to ? from : to) == 0);
            check_and_free(block, 16, to);
        }
    }
}

/* Counts the bytes that moved, in place of time. Moving at each page would make it 2000 times. */
static void growth_in_small_steps_is_linear(void) {
    const size_t final = 16 * MIB, step = 61;
    unsigned char *block = NULL;
    size_t moved = 0;
    for (size_t size = 0; size < final; size += step) {
        unsigned char *grown = realloc(opaque(block), size + step);
        CHECK(grown != NULL && (size == 0 || grown[size - 1] == 7));
        moved += grown != block ? size : 0;
        block = grown;
        memset(block + size, 7, step);
    }
    CHECK(all_bytes_are(block, final, 7));
    CHECK_AT_MOST("moved", moved, 20 * final);
    free(block);
}

static void calloc_checks_the_product(void) {
    CHECK_ENOMEM(calloc(opaque_size(SIZE_MAX / 2 + 2), 2));
    CHECK_ENOMEM(calloc(opaque_size(4 * GIB), 4 * GIB));
    CHECK_ENOMEM(calloc(opaque_size(SIZE_MAX), opaque_size(SIZE_MAX)));
    check_and_free(calloc(opaque_size(SIZE_MAX), 0), 16, 0);
}

static void huge_calloc_touches_no_pages(void) {
    size_t before = resident_bytes();
    unsigned char *block = calloc(1, GIB);
    CHECK(block != NULL && block[0] == 0 && block[GIB / 2] == 0 && block[GIB - 1] == 0);
    free(block);
    CHECK_AT_MOST("peak", growth(before, status_bytes("VmHWM:")), 16 * MIB);
}

static void calloc_is_zero_after_mlock(void) {
    FOR_EACH_SIZE(size) {
        unsigned char *blocks[64];
        for (size_t i = 0; i < COUNT(blocks); i++) {
            blocks[i] = allocate_filled(size, 7);
        }
        /* As much as RLIMIT_MEMLOCK allows, and at least a page. */
        CHECK(mlock(blocks[0], 1) == 0);
        for (size_t i = 0; i < COUNT(blocks); i += 2) {
            (void)mlock(blocks[i], size);
        }
        for (size_t i = 0; i < COUNT(blocks); i++) {
            free(blocks[i]);
        }
        malloc_trim(0);
        for (size_t i = 0; i < 2 * COUNT(blocks); i++) {
            unsigned char *block = calloc(1, size);
            CHECK(block != NULL && all_bytes_are(block, size, 0));
        }
        munlockall();
    }
}

static void usable_size_is_the_size_asked_for(void) {
    CHECK(malloc_usable_size(NULL) == 0);
    for (size_t size = 0; size <= MIB; size += 1 + size / 64) {
        unsigned char *block = allocate(size);
        CHECK(malloc_usable_size(block) == size);
        block = realloc(memset(block, 0xff, size), size + 40);
        CHECK(malloc_usable_size(block) == size + 40 && all_bytes_are(block, size, 0xff));
        free(block);
    }
}

static void any_power_of_two_aligns(void) {
    const size_t any_sizes[] = {0, 1, 100, 4096, 50000, 300000};
    for (size_t alignment = 1; alignment <= 2 * GIB; alignment *= 2) {
        for (size_t i = 0; i < COUNT(any_sizes); i++) {
            size_t size = any_sizes[i];
            void *block = aligned_alloc(alignment, size);
            CHECK(is_aligned(block, alignment));
            free_aligned_sized(memset(block, 0xff, size), alignment, size);
            check_and_free(memalign(alignment, size), alignment, size);
            if (alignment >= sizeof(void *)) {
                CHECK(posix_memalign(&block, alignment, size) == 0);
                check_and_free(realloc(block, size + 1), 16, size + 1);
            }
        }
    }
}

static void memalign_rounds_an_odd_alignment_up(void) {
    const size_t rounded[][2] = {{0, 16}, {3, 16}, {24, 32}, {100, 128}, {4097, 8192}};
    for (size_t i = 0; i < 20 * COUNT(rounded); i++) {
        const size_t *row = rounded[i % COUNT(rounded)];
        check_and_free(memalign(row[0], 50), row[1], 50);
        check_and_free(aligned_alloc(row[0], 50), row[1], 50);
    }
}

static void posix_memalign_refuses_a_bad_alignment(void) {
    const size_t bad[] = {0, 1, 2, 4, 12, 24, 4097, SIZE_MAX};
    for (size_t i = 0; i < COUNT(bad); i++) {
        void *untouched = &untouched;
        CHECK(posix_memalign(&untouched, bad[i], 50) == EINVAL && untouched == &untouched);
    }
}

/* Takes the page size, if it is not the system's. */
static void valloc_and_pvalloc_use_pages(void) {
    size_t page = numbers[0] ? numbers[0] : page_size();
    for (int round = 0; round < 8; round++) {
        FOR_EACH_SIZE(size) {
            check_and_free(valloc(size), page, size);
            check_and_free(pvalloc(size), page, (size + page - 1) / page * page);
        }
    }
}

static void *symbol(const char *name) {
    void *address = dlsym(RTLD_DEFAULT, name);
    CHECK(address != NULL);
    return address;
}

static void glibc_aliases_share_the_heap(void) {
    void *(*libc_malloc)(size_t) = symbol("__libc_malloc");
    void *(*libc_calloc)(size_t, size_t) = symbol("__libc_calloc");
    void *(*libc_realloc)(void *, size_t) = symbol("__libc_realloc");
    void *(*libc_memalign)(size_t, size_t) = symbol("__libc_memalign");
    void *(*libc_valloc)(size_t) = symbol("__libc_valloc");
    void *(*libc_pvalloc)(size_t) = symbol("__libc_pvalloc");
    void (*libc_free)(void *) = symbol("__libc_free");
    void (*cfree)(void *) = symbol("cfree");
    check_and_free(libc_malloc(50), 16, 50);
    check_and_free(libc_calloc(5, 10), 16, 50);
    check_and_free(libc_realloc(malloc(5), 50), 16, 50);
    check_and_free(libc_memalign(256, 50), 256, 50);
    check_and_free(libc_valloc(50), page_size(), 50);
    check_and_free(libc_pvalloc(50), page_size(), page_size());
    libc_free(malloc(50));
    cfree(malloc(50));
    check_and_free(strdup("from libc"), 16, 10);
}

static void tuning_and_statistics_calls_answer(void) {
    CHECK(mallopt(M_MMAP_THRESHOLD, 1 << 20) == 1);
    struct mallinfo2 info = mallinfo2();
    CHECK(info.uordblks <= info.arena + info.hblkhd);
    struct mallinfo (*old_mallinfo)(void) = symbol("mallinfo");
    CHECK(old_mallinfo().uordblks >= 0);

    char *text;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    CHECK(malloc_info(1, stream) != 0 && malloc_info(0, stream) == 0 && fclose(stream) == 0);
    CHECK(strncmp(text, "<malloc", 7) == 0 && strstr(text, "</malloc>") != NULL);
    free(text);

    CHECK(dup2(STDOUT_FILENO, STDERR_FILENO) >= 0);
    malloc_stats();
}

MAIN(CASE(blocks_are_16_byte_aligned), CASE(impossible_sizes_give_enomem),
     CASE(empty_blocks_are_unique), CASE(free_leaves_errno_alone),
     CASE(realloc_to_the_same_size_stays), CASE(realloc_to_zero_frees),
     CASE(failed_realloc_leaves_the_block), CASE(realloc_keeps_the_contents),
     CASE(growth_in_small_steps_is_linear), CASE(calloc_checks_the_product),
     CASE(huge_calloc_touches_no_pages), CASE(calloc_is_zero_after_mlock),
     CASE(usable_size_is_the_size_asked_for), CASE(any_power_of_two_aligns),
     CASE(memalign_rounds_an_odd_alignment_up), CASE(posix_memalign_refuses_a_bad_alignment),
     CASE(valloc_and_pvalloc_use_pages), CASE(glibc_aliases_share_the_heap),
     CASE(tuning_and_statistics_calls_answer))
