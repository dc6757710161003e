/* `crashes CASE` dies, in most cases with no fault in the heap. */
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static int *volatile nowhere;

static void *recurse(void *argument) {
    return nowhere ? argument : (char *)recurse(argument) + 1; /* recursion */
}

int main(int argc, char **argv) {
    const char *name = argv[argc - 1];
    if (strcmp(name, "null") == 0) {
        *nowhere = 1; /* null */
    } else if (strcmp(name, "stack") == 0) {
        recurse(NULL);
    } else if (strcmp(name, "thread") == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, recurse, NULL);
        pthread_join(thread, NULL);
    } else if (strcmp(name, "abort") == 0) {
        abort(); /* abort */
    } else if (strcmp(name, "fault-and-abort") == 0) {
        free(argv[0]);
        abort();
    } else if (strcmp(name, "unfreed") == 0) {
        char *volatile block = malloc(10);
        block[10] = 0;
        exit(0);
    }
    assert(strcmp(name, "first") != 0);  /* first */
    assert(strcmp(name, "second") != 0); /* second */
    return 0;
}
