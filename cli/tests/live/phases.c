/* `phases run` has a spike, a leak and churn, and ends. `phases switched FILE` samples only the second of three phases, and writes its own
 * profile. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noinline)) static
#define CALL(type, name) ((type)dlsym(RTLD_DEFAULT, name))

static void *volatile block;

APART void spike(void) {
    block = malloc(30 << 20);
    usleep(5000);
    free(block);
}

APART void leak(void) {
    for (int i = 0; i < 7; i++) block = malloc(10);
}

APART void churn(void) {
    for (int i = 0; i < 1000; i++) free(block = malloc(100));
}

APART void parse(int depth) {
    if (depth == 0) block = malloc(1 << 20); else parse(depth - 1);
}

APART void load_index(void) { parse(25); }
APART void fill_cache(void) { parse(25); }

static pthread_barrier_t turn;

APART void hoard(void) {
    for (int i = 0; i < 20000; i++) block = malloc(100);
}

APART void before(void) { hoard(); }
APART void during(void) { hoard(); }
APART void after(void) { hoard(); }

/* It is in its lane when another thread switches the sampling. */
static void *work(void *unused) {
    void (*phases[])(void) = {before, during, after};
    for (int i = 0; i < 3; i++) {
        phases[i]();
        pthread_barrier_wait(&turn);
        pthread_barrier_wait(&turn);
    }
    return unused;
}

static void save(const void *bytes, size_t len, void *file) { fwrite(bytes, 1, len, file); }

static int switched(const char *path) {
    int (*write_profile)(void (*)(const void *, size_t, void *), void *) = dlsym(RTLD_DEFAULT, "s2alloc_write_heap_profile");
    FILE *file = fopen(path, "w");
    int too_early = write_profile(save, file);
    pthread_t thread;
    pthread_barrier_init(&turn, NULL, 2);
    pthread_create(&thread, NULL, work, NULL);
    for (int i = 0; i < 3; i++) {
        pthread_barrier_wait(&turn);
        if (i == 0) CALL(int (*)(size_t), "s2alloc_start_heap_profile")(1);
        if (i == 1) CALL(void (*)(void), "s2alloc_stop_heap_profile")();
        pthread_barrier_wait(&turn);
    }
    return too_early || !write_profile(save, file) || fclose(file);
}

int main(int argc, char **argv) {
    if (strcmp(argv[1], "switched") == 0) return switched(argv[argc - 1]);
    spike();
    leak();
    churn();
    load_index();
    fill_cache();
    if (strcmp(argv[1], "fork") == 0 && fork() == 0) _exit(0);
    wait(NULL);
    if (strcmp(argv[1], "signal") == 0) raise(atoi(argv[2]));
    return 3;
}
