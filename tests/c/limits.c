/* Programs that meet the kernel's limits on mappings, address space and locked memory. */
#include <sys/resource.h>

#include "workload.h"

/* `hold_blocks SIZE COUNT`: prints the mappings with all live, and with every other one freed. */
static void hold_blocks(void) {
    size_t size = numbers[0], count = numbers[1];
    unsigned char **blocks = pointer_table(count);
    for (size_t i = 0; i < count; i++) {
        blocks[i] = allocate(size);
    }
    say("live=%zu", mapping_count());
    for (size_t i = 0; i < count; i += 2) {
        free(blocks[i]);
    }
    say("holed=%zu", mapping_count());
    for (size_t i = 1; i < count; i += 2) {
        free(blocks[i]);
    }
}

/* Large blocks that move and inherit pages, each of which can split a mapping. */
static void churn_large_blocks(void) {
    size_t count = numbers[0], most = 0;
    unsigned char **blocks = pointer_table(count);
    struct workload work = {.random_state = 1};
    for (size_t step = 0; step < 4 * count; step++) {
        unsigned char **block = &blocks[random_below(&work, count)];
        size_t size = 70 * KIB + random_below(&work, 200 * KIB);
        CHECK(*block == NULL || **block == 7);
        if (step % 2 == 0) {
            free(*block);
            *block = NULL;
        }
        *block = realloc(*block, size);
        CHECK(*block != NULL);
        **block = 7;
        if (step % (count / 4) == 0) {
            size_t mappings = mapping_count();
            most = mappings > most ? mappings : most;
        }
    }
    say("most=%zu", most);
}

/* Allocates until refused, frees all, and returns the bytes that it got. */
static size_t exhaust(size_t size) {
    void **list = NULL;
    size_t total = 0;
    for (void **block; (block = malloc(size)) != NULL; total += size) {
        *block = list;
        list = block;
    }
    CHECK(errno == ENOMEM);
    while (list != NULL) {
        void **next = *list;
        free(list);
        list = next;
    }
    return total;
}

enum { ADDRESS_LIMIT = 192 * MIB };

static void limit_address_space(void) {
    struct rlimit limit = {ADDRESS_LIMIT, ADDRESS_LIMIT};
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
}

/* Half, since strict spends up to a third of a slot on offsets and rounding. */
static void use_up_the_limit(void) {
    const size_t sizes[] = {1000, MIB, 200, 30000, 100 * KIB, 4000, 120 * MIB, 1000};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t total = exhaust(sizes[i]);
        say("blocks of %zu bytes: %zu MiB", sizes[i], total / MIB);
        CHECK(total > ADDRESS_LIMIT / 2);
    }
}

static void limit_set_before_start(void) {
    limit_address_space();
    CHECK(execl("/proc/self/exe", "limits", "use_up_the_limit", NULL) == 0);
}

static void limit_lowered_after_start(void) {
    struct workload work = {.random_state = 1};
    tour(&work);
    limit_address_space();
    use_up_the_limit();
}

/* Takes the free address space above 2^39, from the top down, but for the stack's room to grow. */
static void narrow_address_space(void) {
    const uintptr_t top = (uintptr_t)1 << 39;
    for (size_t size = (size_t)1 << 47; size >= page_size();) {
        char *taken = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (taken == MAP_FAILED) {
            size /= 2;
        } else if ((uintptr_t)taken < top) {
            munmap(taken, size);
            size /= 2;
        }
    }
    struct workload work = {.random_state = 1};
    tour(&work);
    CHECK((uintptr_t)allocate(256 * MIB) < top);
    uintptr_t last = 0;
    for (int i = 0; i < 10000; i++) {
        last = (uintptr_t)allocate(8000);
    }
    CHECK(last < top);
}

/* A core dump holds at most what is mapped. */
static void address_space_follows_the_heap(void) {
    for (size_t size = 16; size <= 4 * KIB; size *= 2) {
        allocate_filled(size, 7);
    }
    CHECK_AT_MOST("small_heap", mapped_bytes(), 48 * MIB);
    for (size_t i = 0; i < 100 * MIB / 4000; i++) {
        allocate(4000);
    }
    CHECK_AT_MOST("heap_of_100_mib", mapped_bytes(), 256 * MIB);
}

static void locked_memory_follows_the_heap(void) {
    static struct block blocks[500];
    struct workload work = {.random_state = 1};
    release(allocate(1));
    CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
    release(allocate(100));
    CHECK_AT_MOST("small_heap", resident_bytes(), 32 * MIB);
    mix(&work, blocks, COUNT(blocks), 20000);
    tour(&work);
    CHECK_AT_MOST("after_work", resident_bytes(), 160 * MIB);

    /* The kernel refuses guard markers on locked memory. */
    unsigned char *large = allocate(MIB);
    catch_faults();
    CHECK(!readable(large + MIB + page_size()) || !readable(large + MIB + 2 * page_size()) ||
          !readable(large + 2 * MIB));
    release(large);
    CHECK(!readable(large));
}

static size_t page_faults(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return (size_t)usage.ru_minflt;
}

static void locked_memory_takes_no_faults(void) {
    unsigned char *blocks[] = {allocate(60000), allocate(4 * MIB), allocate(60000)};
    CHECK(mlockall(MCL_CURRENT) == 0);
    size_t before = page_faults();
    for (size_t i = 0; i < COUNT(blocks); i++) {
        memset(blocks[i], 1, malloc_usable_size(blocks[i]));
    }
    CHECK_AT_MOST("faults", page_faults() - before, 4);
}

static void use_a_few_blocks_of_each_size(void) {
    for (size_t size = 8; size <= 64 * KIB; size += size / 2) {
        allocate_filled(size, 7);
        release(allocate_filled(size, 7));
    }
}

static void locked_without_privilege(void) {
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){8 * MIB, 8 * MIB}) == 0);
    CHECK(getuid() != 0 || setuid(65534) == 0);
    use_a_few_blocks_of_each_size();
    say("mapped=%zu", mapped_bytes());
    CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
    use_a_few_blocks_of_each_size();
    for (int i = 0; i < 100; i++) {
        release(allocate_filled(500 * KIB, 7));
    }
}

/* As a debugger or a checkpointer does, it reads each writable mapping from end to end. */
static void readable_mappings_can_be_read(void) {
    struct workload work = {.random_state = 1};
    tour(&work);
    allocate(MIB);
    catch_faults();
    FILE *maps = fopen("/proc/self/maps", "r");
    char access[5];
    for (uintptr_t start, end; fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, access) == 3;) {
        for (; access[1] == 'w' && start < end; start += page_size()) {
            CHECK(readable((unsigned char *)start));
        }
    }
}

MAIN(CASE(locked_memory_takes_no_faults), CASE(locked_without_privilege), CASE(readable_mappings_can_be_read),
     CASE(hold_blocks), CASE(churn_large_blocks), CASE(use_up_the_limit),
     CASE(limit_set_before_start), CASE(limit_lowered_after_start), CASE(narrow_address_space),
     CASE(address_space_follows_the_heap), CASE(locked_memory_follows_the_heap))
