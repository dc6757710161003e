/* Loads a Rust library that uses S2Alloc, and unloads it while a thread that used it lives on:
 * `plugin_host LIBRARY`. */
#include <dlfcn.h>

#include "testing.h"

static size_t (*count_digits)(size_t);
static pthread_barrier_t step;

static void *use_and_outlive(void *unused) {
    CHECK(count_digits(10000) == 38890);
    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    pthread_barrier_init(&step, NULL, 2);
    for (int round = 0; round < 20; round++) {
        void *plugin = dlopen(argv[1], RTLD_NOW);
        if (plugin == NULL) {
            say("%s", dlerror());
            return 1;
        }
        count_digits = dlsym(plugin, "count_digits");
        CHECK(count_digits != NULL);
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
    return 0;
}
