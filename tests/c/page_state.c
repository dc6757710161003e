/* What a program did to the pages of a large block must not pass to the next owner.
 *
 * `page_state CASE SIZE PART`: the change covers the block's pages, or with PART only one. */
#include "testing.h"

#define SIZE numbers[0]
#define PART numbers[1]

enum { LATER_BLOCKS = 16 };

/* Applies `change` to the pages that lie wholly within a block, and frees the block. */
static void leave_behind(int (*change)(void *, size_t)) {
    for (int round = 0; round < 3; round++) {
        unsigned char *block = allocate_filled(SIZE, 7);
        size_t page = page_size();
        uintptr_t first = ((uintptr_t)block + page - 1) / page * page;
        uintptr_t end = ((uintptr_t)block + SIZE) / page * page;
        CHECK(change((void *)(PART ? first + page : first), PART ? page : end - first) == 0);
        free(block);
    }
}

/* Later blocks are zero, can be written and grown, are not locked, and reach a forked child. */
static void check_later_blocks(void) {
    unsigned char *blocks[LATER_BLOCKS];
    for (size_t i = 0; i < LATER_BLOCKS; i++) {
        blocks[i] = calloc(1, SIZE);
        CHECK(blocks[i] != NULL && all_bytes_are(blocks[i], SIZE, 0));
        memset(blocks[i], 9, SIZE);
    }
    CHECK_AT_MOST("locked", status_bytes("VmLck:"), 0);
    pid_t child = fork();
    for (size_t i = 0; i < LATER_BLOCKS; i++) {
        CHECK(all_bytes_are(blocks[i], SIZE, 9));
        unsigned char *grown = realloc(blocks[i], 3 * SIZE);
        CHECK(grown != NULL && all_bytes_are(grown, SIZE, 9));
        free(memset(grown, 1, 3 * SIZE));
    }
    if (child == 0) {
        _exit(0);
    }
    CHECK(wait_for(child) == 0);
}

static int make_read_only(void *start, size_t length) {
    return mprotect(start, length, PROT_READ);
}

static int make_inaccessible(void *start, size_t length) {
    return mprotect(start, length, PROT_NONE);
}

/* Settles for a page where RLIMIT_MEMLOCK is low. */
static int lock(void *start, size_t length) {
    return mlock(start, length) == 0 ? 0 : mlock(start, 1);
}

static int hide_from_children(void *start, size_t length) {
    return madvise(start, length, MADV_DONTFORK);
}

static int wipe_in_children(void *start, size_t length) {
    return madvise(start, length, MADV_WIPEONFORK);
}

/* MADV_GUARD_INSTALL, which older kernels refuse. */
static int install_markers(void *start, size_t length) {
    return madvise(start, length, 102) == 0 || errno == EINVAL ? 0 : -1;
}

#define AFTER(change)                  \
    static void after_##change(void) { \
        leave_behind(change);          \
        check_later_blocks();          \
    }

AFTER(make_read_only)
AFTER(make_inaccessible)
AFTER(lock)
AFTER(hide_from_children)
AFTER(wipe_in_children)
AFTER(install_markers)

/* Locking one page splits the block's mapping, and mremap cannot grow across the seam. */
static void realloc_of_a_split_mapping(void) {
    unsigned char *block = allocate_filled(SIZE, 7);
    CHECK(mlock(block + SIZE / 2, 1) == 0);
    block = realloc(block, 8 * SIZE);
    CHECK(block != NULL && all_bytes_are(block, SIZE, 7));
    free(memset(block, 1, 8 * SIZE));
}

MAIN(CASE(after_make_read_only), CASE(after_make_inaccessible), CASE(after_lock),
     CASE(after_hide_from_children), CASE(after_wipe_in_children), CASE(after_install_markers),
     CASE(realloc_of_a_split_mapping))
