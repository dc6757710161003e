/* Each function of the header with its type, and each figure in its place. */
#undef NDEBUG
#include <assert.h>
#include <s2alloc.h>
#include <stdlib.h>
#include <string.h>

#define FIGURE(index, name) static_assert(offsetof(s2alloc_stats_t, name) == index * sizeof(size_t), #name)
FIGURE(0, live_blocks);
FIGURE(1, live_bytes);
FIGURE(2, large_blocks);
FIGURE(3, large_bytes);
FIGURE(4, resident_bytes);
FIGURE(5, mapped_bytes);
FIGURE(6, guards);
FIGURE(7, guards_denied);
FIGURE(8, overflows);
FIGURE(9, double_frees);
FIGURE(10, invalid_frees);
FIGURE(11, writes_after_free);
FIGURE(12, wrong_sizes);
FIGURE(13, stale_pointers);
FIGURE(14, sweeps);
FIGURE(15, quarantined_bytes);
FIGURE(16, held_bytes);
FIGURE(17, longest_pause_ns);

static const char *(*const version)(void) = s2alloc_version;
static size_t (*const verify)(void) = s2alloc_verify;
static size_t (*const stats)(struct s2alloc_stats_t *, size_t) = s2alloc_stats;
static int (*const sweep)(void) = s2alloc_sweep;
static void *(*const malloc_in)(uint64_t, size_t) = s2alloc_malloc_in;
static void *(*const tag)(void *) = s2alloc_tag;
static void *(*const check)(void *) = s2alloc_check;
static void *(*const untag)(void *) = s2alloc_untag;

int main(void) {
    s2alloc_stats_t before, after;
    assert(stats(&before, sizeof before) == sizeof before);
    void *block = malloc_in(7, 24), *tagged = tag(block);
    assert(block != NULL && tagged != block && check(tagged) == block && untag(tagged) == block);
    stats(&after, sizeof after);
    assert(after.live_blocks == before.live_blocks + 1 && after.live_bytes == before.live_bytes + 24);
    free(tagged);

    const char *options = getenv("S2ALLOC_OPTIONS");
    assert(sweep() == (options != NULL && strcmp(options, "sweep=on") == 0));
    assert(verify() == 0 && strchr(version(), '.') != NULL);
    return 0;
}
