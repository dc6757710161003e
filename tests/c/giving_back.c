/* Programs whose memory must go back to the system. */
#include "testing.h"

enum { HEAP = 48 * MIB };

static unsigned char **blocks;

/* Returns the resident bytes before the heap is used, the table of blocks included. */
static size_t start(size_t smallest) {
    size_t count = HEAP / smallest;
    blocks = memset(pointer_table(count), 0, count * sizeof *blocks);
    return resident_bytes();
}

static size_t fill_heap(size_t size) {
    size_t count = HEAP / size;
    for (size_t i = 0; i < count; i++) {
        blocks[i] = allocate_filled(size, 7);
    }
    return count;
}

/* Keeping each phase's memory would make the peak six times the heap. */
static void phases(void) {
    const size_t sizes[] = {200, 1000, 200 * KIB, 5000, 500, 30000};
    size_t before = start(sizes[0]);
    for (size_t phase = 0; phase < COUNT(sizes); phase++) {
        size_t count = fill_heap(sizes[phase]);
        for (size_t i = 0; i < count; i++) {
            free(blocks[i]);
        }
    }
    CHECK_AT_MOST("peak", growth(before, status_bytes("VmHWM:")), 2 * HEAP);
    malloc_trim(0);
    CHECK_AT_MOST("trimmed", growth(before, resident_bytes()), HEAP / 4);
}

/* Too little is freed here for the allocator to give it back unasked. */
static void trim(void) {
    size_t size = numbers[0], count = 2 * MIB / size;
    start(size);
    for (size_t i = 0; i < count; i++) {
        blocks[i] = allocate_filled(size, 7);
    }
    size_t full = resident_bytes();
    for (size_t i = 0; i < count; i++) {
        free(blocks[i]);
    }
    malloc_trim(0);
    CHECK_AT_MOST("trimmed", resident_bytes(), full - MIB);
}

/* `spike SIZE`: frees all but every hundredth block, in an order that strides over the heap. */
static void spike(void) {
    const size_t prime_stride = 7919;
    size_t size = numbers[0];
    size_t before = start(size);
    size_t count = fill_heap(size);
    size_t peak = growth(before, resident_bytes());
    CHECK(count % prime_stride != 0);
    for (size_t step = 0; step < count; step++) {
        size_t i = step * prime_stride % count;
        if (i % 100 != 0) {
            free(blocks[i]);
        }
    }
    CHECK_AT_MOST("left", growth(before, resident_bytes()), peak / 2);
    for (size_t i = 0; i < count; i += 100) {
        CHECK(all_bytes_are(blocks[i], size, 7));
        free(blocks[i]);
    }
}

/* The bytes of the mappings that ask for huge pages, none of which may hold `block`. */
static size_t bytes_on_huge_pages(const void *block) {
    FILE *maps = fopen("/proc/self/smaps", "r");
    CHECK(maps);
    char line[512];
    size_t start = 0, end = 0, total = 0;
    while (fgets(line, sizeof line, maps)) {
        size_t from, to;
        if (sscanf(line, "%zx-%zx", &from, &to) == 2) {
            start = from, end = to;
        } else if (strncmp(line, "VmFlags:", 8) == 0 && strstr(line, " hg")) {
            CHECK(start % (2 * MIB) == 0 && end % (2 * MIB) == 0);
            CHECK((size_t)block < start || (size_t)block >= end);
            total += end - start;
        }
    }
    fclose(maps);
    return total;
}

static void huge_pages(void) {
    for (size_t round = 1; round <= 3; round++) {
        unsigned char *block = NULL;
        for (size_t i = 0; i < 1000000; i++) {
            block = allocate(8);
        }
        say("after_%zu_million=%zu", round, bytes_on_huge_pages(block));
    }
}

MAIN(CASE(phases), CASE(trim), CASE(spike), CASE(huge_pages))
