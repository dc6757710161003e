/* Large blocks have no cliffs: their cost in faults, mappings and address space follows what the program does with them. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "testing.h"

#define SIZE numbers[0]

static size_t faults(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return (size_t)(usage.ru_minflt + usage.ru_majflt);
}

/* Every block comes from one call site, as a context needs. */
__attribute__((noinline)) static size_t faults_in(void (*cycle)(void), size_t warm, size_t counted) {
    size_t before = 0;
    for (size_t i = 0; i < warm + counted; i++) {
        if (i == opaque_size(warm)) {
            before = faults();
        }
        cycle();
    }
    return faults() - before;
}

static void fill_and_free(void) {
    release(allocate_filled(SIZE, 1));
}

/* From here on, a call that changes mappings kills the process. */
static void forbid_memory_calls(void) {
    enum { CALLS = 5 };
    const unsigned calls[CALLS] = {SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise};
    struct sock_filter code[CALLS + 3] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
    for (int i = 0; i < CALLS; i++) {
        code[1 + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[i], CALLS - i, 0);
    }
    code[CALLS + 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    code[CALLS + 2] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);
    struct sock_fprog filter = {COUNT(code), code};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

static void churn_without_system_calls(void) {
    for (size_t i = 0; i < 1200; i++) {
        if (i == opaque_size(200)) {
            forbid_memory_calls();
        }
        fill_and_free();
    }
    _exit(0);
}

/* The budget of mappings must be so small that the live blocks spend it. */
static void churn_beside_many(void) {
    for (int i = 0; i < 600; i++) {
        allocate(100000);
    }
    CHECK_AT_MOST("faults", faults_in(fill_and_free, 100, 200), 200 * SIZE / page_size() / 20);
}

static void replace_one_of_many(void) {
    static unsigned char *live[12];
    static size_t turn;
    unsigned char **place = &live[turn++ % COUNT(live)];
    free(*place);
    *place = allocate_filled(SIZE + turn * 7 % 5 * SIZE / 4, 1);
}

static void mixed_sizes_keep_their_pages(void) {
    CHECK_AT_MOST("faults", faults_in(replace_one_of_many, 120, 60), 60 * SIZE / page_size() / 20);
}

static void cached_pages_follow_the_live_blocks(void) {
    unsigned char *live[16];
    size_t before = resident_bytes();
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < COUNT(live); i++) {
            live[i] = allocate_filled(12 * MIB, 1);
        }
        for (size_t i = 0; i < COUNT(live); i++) {
            free(live[i]);
        }
    }
    CHECK_AT_MOST("kept", growth(before, resident_bytes()), 36 * MIB);
}

static void untouched_pages_stay_out(void) {
    enum { BLOCKS = 1000 };
    unsigned char **blocks = pointer_table(BLOCKS);
    for (size_t i = 0; i < BLOCKS; i++) {
        *(blocks[i] = allocate(SIZE)) = 1;
    }
    size_t before = faults();
    for (size_t i = 0; i < BLOCKS; i++) {
        free(blocks[i]);
    }
    malloc_trim(0);
    CHECK_AT_MOST("faults", faults() - before, 3 * BLOCKS);
}

/* The pages that were released unread must not keep the block's last bytes, nor hide a later write. */
static void sparse_blocks_are_wiped_and_checked(void) {
    unsigned char *block = allocate(SIZE);
    block[0] = block[SIZE / 2] = block[SIZE - 1] = 1;
    release(block);
    CHECK(all_bytes_are(opaque(block), SIZE, 0));
    opaque(block)[SIZE / 2] = 1;
    for (int i = 0; i < 2000; i++) {
        release(allocate(SIZE));
    }
}

static void roomy_buffer_after_a_sparse_one(void) {
    unsigned char *first = allocate(SIZE);
    *first = 1;
    size_t before = faults();
    release(first);
    *allocate(SIZE) = 1;
    CHECK_AT_MOST("faults", faults() - before, 20);
}

static void advise_fill_and_free(void) {
    unsigned char *array = allocate(SIZE);
    size_t skip = -(uintptr_t)array % page_size();
    CHECK(madvise(array + skip, SIZE - skip, MADV_HUGEPAGE) == 0 || errno == EINVAL);
    release(memset(array, 1, SIZE));
}

/* Whether the mapping around `address` has the flag that asks for huge pages. */
static bool has_asked_for_huge_pages(const void *address) {
    FILE *maps = fopen("/proc/self/smaps", "r");
    char line[512];
    bool is_inside = false, has_flag = false;
    CHECK(maps != NULL);
    while (fgets(line, sizeof line, maps) != NULL) {
        uintptr_t start, end;
        if (sscanf(line, "%lx-%lx ", &start, &end) == 2) {
            is_inside = start <= (uintptr_t)address && (uintptr_t)address < end;
        }
        has_flag |= is_inside && strncmp(line, "VmFlags:", 8) == 0 && strstr(line, " hg") != NULL;
    }
    fclose(maps);
    return has_flag;
}

static void advised_pages_are_reused_without_the_advice(void) {
    CHECK_AT_MOST("faults", faults_in(advise_fill_and_free, 10, 20), 20 * 20);
    CHECK(!has_asked_for_huge_pages(opaque(calloc(1, SIZE)) + SIZE / 2));
}

/* A block is filled if `numbers[1]`, and otherwise has a byte written in each MiB. */
static void huge_pages_follow_filled_blocks(void) {
    size_t huge = page_size() / 8 * page_size();
    bool can_ask = access("/sys/kernel/mm/transparent_hugepage", F_OK) == 0;
    for (size_t round = 0; round < opaque_size(6); round++) {
        unsigned char *block = allocate(3 * huge);
        CHECK((uintptr_t)block % huge < page_size());
        CHECK(has_asked_for_huge_pages(block) == (can_ask && numbers[1] && round >= 2));
        for (size_t at = 0; at < 3 * huge; at += numbers[1] ? page_size() : MIB) {
            block[at] = 1;
        }
        release(block);
    }
}

static void aligned_blocks_share_mappings(void) {
    enum { BLOCKS = 6000 };
    unsigned char **blocks = pointer_table(BLOCKS);
    size_t before = mapped_bytes();
    for (size_t i = 0; i < BLOCKS; i++) {
        size_t alignment = 64 * KIB << i % 3;
        blocks[i] = i % 4 == 3 ? allocate(100000) : memalign(alignment, 64 * KIB);
        CHECK(is_aligned(blocks[i], i % 4 == 3 ? 16 : alignment));
    }
    CHECK_AT_MOST("mappings", mapping_count(), 1000);
    size_t peak = growth(before, mapped_bytes());
    for (size_t i = 0; i < BLOCKS; i++) {
        free(blocks[i]);
        blocks[i] = NULL;
    }
    malloc_trim(0);
    CHECK_AT_MOST("mapped", growth(before, mapped_bytes()), numbers[0] ? peak / 8 : SIZE_MAX);
}

static void limit(int resource, size_t bytes) {
    CHECK(setrlimit(resource, &(struct rlimit){bytes, bytes}) == 0);
}

static void can_map(size_t size) {
    CHECK(munmap(map_memory(size, MAP_PRIVATE), size) == 0);
}

static void a_late_limit_is_not_used_up(void) {
    for (int i = 0; i < 4; i++) {
        fill_and_free();
    }
    limit(RLIMIT_AS, mapped_bytes() + 256 * MIB);
    for (size_t i = 0; i < 400 * MIB / SIZE; i++) {
        fill_and_free();
        can_map(128 * MIB);
    }
}

static void the_limit_of_locked_memory_is_not_used_up(void) {
    struct rlimit now;
    CHECK(getrlimit(RLIMIT_MEMLOCK, &now) == 0);
    if (now.rlim_max < 8 * MIB) {
        return say("skipped: too little memory may be locked");
    }
    release(allocate(1));
    limit(RLIMIT_MEMLOCK, 8 * MIB);
    CHECK((getuid() != 0 || setuid(65534) == 0) && mlockall(MCL_FUTURE) == 0);
    for (int i = 0; i < 200; i++) {
        fill_and_free();
        can_map(3 * MIB);
    }
}

static void burst(void) {
    static unsigned char *blocks[4096];
    size_t count = numbers[1] / SIZE;
    CHECK(count <= COUNT(blocks));
    for (size_t i = 0; i < count; i++) {
        blocks[i] = allocate_filled(SIZE, 1);
    }
    for (size_t i = 0; i < count; i++) {
        free(blocks[i]);
    }
}

/* Bursts of `numbers[1]` bytes take no faults, and with `numbers[2]` under mlockall; and a freed block still faults. */
static void mallopt_keeps_pages(void) {
    if (numbers[2] && (getuid() != 0 || mlockall(MCL_CURRENT | MCL_FUTURE) != 0)) {
        return say("skipped: so much memory may not be locked");
    }
    CHECK(mallopt(M_MMAP_MAX, 0) == 1 && mallopt(M_TRIM_THRESHOLD, -1) == 1);
    size_t bursts = numbers[1] > 16 * MIB ? 3 : 100;
    CHECK_AT_MOST("faults", faults_in(burst, bursts, bursts), numbers[1] / page_size() / 10);
    unsigned char *block = allocate(MIB);
    release(block);
    catch_faults();
    CHECK(!readable(block));
}

static void mallopt_has_pages_returned(void) {
    CHECK(mallopt(M_MMAP_THRESHOLD, 128 * KIB) == 1);
    size_t pages = SIZE / page_size();
    CHECK(faults_in(fill_and_free, 100, 10) >= 10 * pages);
}

static void madvise_by_a_blocks_own_size(void) {
    unsigned char *block = valloc(SIZE);
    CHECK(block != NULL && madvise(memset(block, 1, SIZE), SIZE, MADV_DONTNEED) == 0);
    block[SIZE - 1] = 1;
    block = realloc(block, SIZE + 5000);
    CHECK(block != NULL && (!is_aligned(block, page_size()) || madvise(block, SIZE + 5000, MADV_DONTNEED) == 0));
    free(block);
}

static void a_heap_of_small_blocks_takes_few_mappings(void) {
    for (size_t i = 0; i < 50000; i++) {
        *allocate(8 + i * 37 % 2000) = 1;
    }
    CHECK_AT_MOST("mappings", mapping_count(), 1000);
}

MAIN(CASE(churn_without_system_calls), CASE(churn_beside_many), CASE(mixed_sizes_keep_their_pages),
     CASE(cached_pages_follow_the_live_blocks), CASE(untouched_pages_stay_out),
     CASE(sparse_blocks_are_wiped_and_checked), CASE(roomy_buffer_after_a_sparse_one),
     CASE(advised_pages_are_reused_without_the_advice), CASE(huge_pages_follow_filled_blocks),
     CASE(aligned_blocks_share_mappings), CASE(a_late_limit_is_not_used_up),
     CASE(the_limit_of_locked_memory_is_not_used_up), CASE(mallopt_keeps_pages), CASE(mallopt_has_pages_returned),
     CASE(madvise_by_a_blocks_own_size), CASE(a_heap_of_small_blocks_takes_few_mappings))
