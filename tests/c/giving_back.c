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

MAIN(CASE(phases), CASE(trim), CASE(spike))
