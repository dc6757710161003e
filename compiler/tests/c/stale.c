/* Uses of stale pointers, in C that is also C++. Each case should end in a report. */
#include <pthread.h>
#include <unistd.h>

#include "plain.h"

struct record {
    int id, count;
    long fields[5];
};

static struct record *make(void) { return (struct record *)opaque(calloc(1, sizeof(struct record))); }

static struct record *stale(void) {
    struct record *record = make();
    free(opaque(record));
    return record;
}

static char *stale_text(void) { return (char *)stale(); }

static void read_at_once(void) { unknown(stale()->count); }
static void write_at_once(void) { stale()->fields[2] = unknown(1); }
static void atomic(void) { __atomic_fetch_add(&stale()->count, 1, __ATOMIC_RELAXED); }

/* Frees 64 MiB, which is several sweeps' worth, and then keeps enough blocks to fill every free slot. */
static void churn(void) {
    for (int i = 0; i < 64 << 20; i += 4096) free(opaque(malloc(4096)));
    for (int i = 0; i < 20000; i++) free(make());
    for (int i = 0; i < 50000; i++) make();
}

static void after_reuse(void) {
    struct record *record = stale();
    churn();
    unknown(record->count);
}

/* Goes on until a live block lies over the field, if one ever does. */
static void under_a_new_block(void) {
    struct record *record = stale();
    for (int i = 0; i < 1000000; i++) {
        struct record *other = make();
        if ((uintptr_t)&record->count - (uintptr_t)other < sizeof *other) break;
        free(other);
    }
    unknown(record->count);
}

/* Goes on until another block has the very address, which only IDs allow. */
static void in_a_reused_slot(void) {
    struct record *record = stale();
    for (int i = 0; i < 1000000; i++) {
        struct record *other = make();
        if (((uintptr_t)other ^ (uintptr_t)record) << 8 == 0 && other != record) {
            unknown(record->count);
            return;
        }
        free(other);
    }
    CHECK(!"reuse");
}

static void use_free_use(void) {
    struct record *record = make();
    record->id = 1;
    free(record);
    unknown(record->count);
}

APART static void release(struct record *record, long really) {
    if (really) free(record);
}

static void freed_by_a_callee(void) {
    struct record *record = make();
    long really = unknown(1);
    record->id = 1;
    release(record, really);
    unknown(record->count);
}

APART static long field(struct record *record, long index) { return (&record->count)[index]; }

static void used_by_a_callee(void) {
    struct record *record = make();
    long zero = unknown(0);
    record->id = 1;
    long first = field(record, zero);
    free(record);
    unknown(field(record, first));
}

static void freed_in_a_loop(void) {
    struct record *record = make();
    long sum = record->id, last = unknown(2);
    for (long i = 0, count = unknown(4) + sum; i < count; i++) {
        sum += record->fields[i];
        if (i == last) free(record);
    }
    unknown(sum);
}

static void freed_by_plain_code(void) {
    struct record *record = (struct record *)plain_malloc(sizeof *record);
    record->id = 1;
    plain_free(record);
    unknown(record->count);
}

static void second_in_a_list(void) {
    struct record *first = make();
    first->fields[0] = (long)stale();
    long sum = 0, count = unknown(2);
    for (struct record *each = (struct record *)opaque(first); count-- > 0; each = (struct record *)each->fields[0]) {
        sum += each->fields[0];
    }
    unknown(sum);
}

static void one_of_two(void) {
    struct record *live = make(), *dead = stale();
    long which = unknown(1);
    live->id = 1;
    unknown((which ? dead : live)->count);
}

static void after_an_empty_copy(void) {
    struct record *record = stale();
    memset(record->fields, 0, (size_t)unknown(0));
    unknown(record->count);
}

static void after_realloc(void) {
    struct record *record = make();
    opaque(realloc(opaque(record), 4000));
    unknown(record->count);
}

static void large(void) {
    int *block = (int *)opaque(malloc(1 << 20));
    free(opaque(block));
    unknown(block[100000]);
}

static void memcpy_from(void) { memcpy(make(), stale(), (size_t)unknown(40)); }
static void memcpy_to(void) { memcpy(stale(), make(), (size_t)unknown(40)); }
static void memset_of(void) { memset(stale(), 1, (size_t)unknown(33)); }
static void strlen_of(void) { unknown((long)strlen(stale_text())); }
static void printf_of(void) { printf("%*d%% %s %d\n", 3, 1, stale_text(), 2); }
static void write_of(void) { unknown(write(1, stale(), 7)); }

long take(struct record record);
APART long take(struct record record) { return ((struct record *)opaque(&record))->count; }
static void by_value(void) { unknown(take(*stale())); }

static int has_used, has_freed;

static void *free_when_used(void *record) {
    while (!__atomic_load_n(&has_used, __ATOMIC_ACQUIRE)) {}
    free(record);
    __atomic_store_n(&has_freed, 1, __ATOMIC_RELEASE);
    return NULL;
}

/* No call lies between the two uses. */
static void freed_by_another_thread(void) {
    struct record *record = make();
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, free_when_used, record) == 0);
    record->id = 1;
    __atomic_store_n(&has_used, 1, __ATOMIC_RELEASE);
    while (!__atomic_load_n(&has_freed, __ATOMIC_ACQUIRE)) {}
    unknown(record->count);
}

static void *use(void *record) { return (void *)unknown(((struct record *)record)->count); }

static void used_by_another_thread(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, use, stale()) == 0 && pthread_join(thread, NULL) == 0);
}

MAIN(CASE(read_at_once), CASE(write_at_once), CASE(atomic), CASE(after_reuse), CASE(in_a_reused_slot),
     CASE(use_free_use), CASE(freed_by_a_callee), CASE(freed_in_a_loop), CASE(freed_by_plain_code),
     CASE(second_in_a_list), CASE(one_of_two), CASE(after_an_empty_copy), CASE(after_realloc), CASE(large),
     CASE(memcpy_from), CASE(memcpy_to), CASE(memset_of), CASE(strlen_of), CASE(printf_of), CASE(write_of),
     CASE(by_value), CASE(used_by_a_callee), CASE(freed_by_another_thread), CASE(used_by_another_thread),
     CASE(under_a_new_block))
