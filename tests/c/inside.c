/* What a program can have from inside its own process: a hook for reports, and its heap profile. */
#include <pthread.h>
#include <sys/mman.h>

#include "s2alloc.h"
#include "testing.h"

static void overflow_once(void) {
    unsigned char *block = allocate(24);
    ((volatile char *)block)[24] = 0;
    release(block);
}

/* It allocates more than any cache holds, so it needs each of the heap's locks. */
static void tell(const s2alloc_report_t *report, void *context) {
    for (size_t size = 1; size < 4 * MIB; size *= 3) release(allocate(size));
    s2alloc_stats_t stats;
    s2alloc_stats(&stats, sizeof stats);
    say("hook %s: %s size=%zu count=%zu fatal=%d faults=%zu depth=%zu signature=%016zx", (char *)context, report->kind, report->size,
        (size_t)report->count, report->is_fatal, stats.faults, report->noticed.depth, (size_t)report->signature);
    errno = EDOM;
}

static void hooked(void) {
    CHECK(s2alloc_set_report_hook(tell, "first") == 1 && s2alloc_set_report_hook(tell, "second") == 0);
    errno = 0;
    overflow_once();
    CHECK(errno == 0);
    say("went on");
}

static void bad_access(void) {
    CHECK(s2alloc_set_report_hook(tell, "first") == 1);
    volatile unsigned char *block = allocate(MIB);
    release((void *)block);
    block[0] = 1;
    s2alloc_stats_t stats;
    s2alloc_stats(&stats, sizeof stats);
    say("bad_accesses=%zu", stats.bad_accesses);
}

static void fault_again(const s2alloc_report_t *report, void *context) {
    (void)report, (void)context;
    say("in the hook");
    overflow_once();
}

static void faulty_hook(void) {
    CHECK(s2alloc_set_report_hook(fault_again, NULL) == 1);
    overflow_once();
    say("went on");
}

static volatile int is_in_hook;

static void dawdle(const s2alloc_report_t *report, void *context) {
    (void)report, (void)context;
    is_in_hook = 1;
    usleep(300000);
    say("the hook is done");
}

static void *overflow_in_thread(void *unused) {
    overflow_once();
    return unused;
}

/* While a worker is in the hook, this thread returns from `main`, after a fault of its own if the number says so. */
static void slow_hook(void) {
    pthread_t thread;
    CHECK(s2alloc_set_report_hook(dawdle, NULL) == 1 && pthread_create(&thread, NULL, overflow_in_thread, NULL) == 0);
    while (!is_in_hook) usleep(1000);
    if (numbers[0]) overflow_once();
}

static void hang(const s2alloc_report_t *report, void *context) {
    (void)report, (void)context;
    for (;;) pause();
}

static void stuck_hook(void) {
    CHECK(s2alloc_set_report_hook(hang, NULL) == 1);
    overflow_once();
}

/* Counts the words of the library's own data that hold the hook's address, apart by whether they can be written. */
static void hook_is_read_only(void) {
    CHECK(s2alloc_set_report_hook(hang, NULL) == 1);
    FILE *maps = fopen("/proc/self/maps", "r");
    size_t found[2] = {0}, start, end, library_end = 0;
    char line[1024], access[5];
    while (fgets(line, sizeof line, maps) && sscanf(line, "%zx-%zx %4s", &start, &end, access) == 3) {
        if (access[0] != 'r' || !(strstr(line, "libs2alloc") || start == library_end)) continue;
        library_end = strstr(line, "libs2alloc") ? end : 0;
        for (size_t *word = (size_t *)start; word < (size_t *)end; word++) found[access[1] == 'w'] += *word == (size_t)hang;
    }
    say("read_only=%zu writable=%zu", found[0], found[1]);
}

static void *overflow_by_name(void *unused) {
    pthread_setname_np(pthread_self(), "tests::parses");
    overflow_once();
    return unused;
}

static void named_thread(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, overflow_by_name, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

MAIN(CASE(hooked), CASE(bad_access), CASE(faulty_hook), CASE(slow_hook), CASE(stuck_hook), CASE(hook_is_read_only), CASE(named_thread))
