/* Loads and unloads the Rust library that $PLUGIN names, which uses S2Alloc. */
#include <dlfcn.h>

#include "testing.h"

static void *plugin;
static size_t (*count_digits)(size_t);
static pthread_barrier_t step;

static void *symbol(const char *name) {
    void *found = dlsym(plugin, name);
    CHECK(found != NULL);
    return found;
}

static void load(void) {
    plugin = dlopen(getenv("PLUGIN"), RTLD_NOW);
    if (plugin == NULL) {
        say("%s", dlerror());
        exit(1);
    }
    count_digits = symbol("count_digits");
}

static void *use_and_outlive(void *unused) {
    CHECK(count_digits(10000) == 38890);
    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
    return unused;
}

static void threads_outlive(void) {
    pthread_barrier_init(&step, NULL, 2);
    for (int round = 0; round < 20; round++) {
        load();
        pthread_t thread = start_thread(use_and_outlive, NULL);
        pthread_barrier_wait(&step);
        CHECK(dlclose(plugin) == 0);
        pthread_barrier_wait(&step);
        join_thread(thread);

        /* Nor may a fork handler be left pointing into the library. */
        pid_t child = fork();
        if (child == 0) {
            _exit(0);
        }
        CHECK(wait_for(child) == 0);
    }
}

/* Each load starts afresh, as a host that reloads a rebuilt plugin expects. */
static void use_once(void) {
    load();
    CHECK(count_digits(200) == 490);
    CHECK(((size_t (*)(void))symbol("calls"))() == 1);
}

static void reloads(void) {
    use_once();
    CHECK(dlclose(plugin) == 0);
    size_t mapped = mapped_bytes(), mappings = mapping_count();
    for (int round = 0; round < 50; round++) {
        use_once();
        CHECK(dlclose(plugin) == 0);
    }
    /* One page or one mapping a load would be too much. */
    CHECK_AT_MOST("mapped", growth(mapped, mapped_bytes()), 49 * page_size());
    CHECK_AT_MOST("mappings", growth(mappings, mapping_count()), 10);
}

static void blocks_outlive(void) {
    static const size_t sizes[] = {1, 100, 5000, 200 * KIB};
    unsigned char *blocks[20][COUNT(sizes)];
    size_t mapped = mapped_bytes();
    for (size_t round = 0; round < COUNT(blocks); round++) {
        use_once();
        for (size_t i = 0; i < COUNT(sizes); i++) {
            blocks[round][i] = ((unsigned char *(*)(size_t, unsigned char))symbol("give"))(sizes[i], round + 1);
        }
        CHECK(dlclose(plugin) == 0);
    }
    for (size_t round = 0; round < COUNT(blocks); round++) {
        for (size_t i = 0; i < COUNT(sizes); i++) {
            CHECK(all_bytes_are(blocks[round][i], sizes[i], round + 1));
        }
    }
    CHECK_AT_MOST("mapped", growth(mapped, mapped_bytes()), MIB + COUNT(blocks) * (256 * KIB + 16 * page_size()));
}

static void tell(bool has_heap) {
    say("has_heap=%d", has_heap);
}

static void late_calls_at_exit(void) {
    use_once();
    ((void (*)(void (*)(bool)))symbol("call_at_end"))(tell);
}

static void late_calls_in_dlclose(void) {
    late_calls_at_exit();
    CHECK(dlclose(plugin) == 0);
}

/* It runs between the plugin's own two handlers, and stays there while the other thread unloads the plugin. */
static void linger_in_fork(void) {
    pthread_barrier_wait(&step);
    usleep(200000);
}

static void *fork_once(void *unused) {
    pid_t child = fork();
    if (child == 0) {
        _exit(0);
    }
    CHECK(wait_for(child) == 0);
    return unused;
}

static void closed_during_a_fork(void) {
    pthread_barrier_init(&step, NULL, 2);
    CHECK(pthread_atfork(linger_in_fork, NULL, NULL) == 0);
    use_once();
    pthread_t thread = start_thread(fork_once, NULL);
    pthread_barrier_wait(&step);
    CHECK(dlclose(plugin) == 0);
    join_thread(thread);
    fflush(NULL);
}

MAIN(CASE(closed_during_a_fork),
     CASE(threads_outlive), CASE(reloads), CASE(blocks_outlive), CASE(late_calls_at_exit), CASE(late_calls_in_dlclose))
