/* A stale pointer to a message reads a secret, unless the two are in different contexts.
 *
 *   cargo build --release
 *   cc -Iffi/include examples/contexts.c target/release/libs2alloc.a -o target/contexts
 *   target/contexts                               # reads a secret
 *   S2ALLOC_OPTIONS=contexts=on target/contexts   # each call site has its own memory
 *   target/contexts named                         # secrets have their own memory
 */
#include <s2alloc.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SECRETS = 1, TRIES = 100000 };

struct message {
    char text[64];
};

struct secret {
    char key[64];
};

int main(int argc, char **argv) {
    bool named = argc > 1 && strcmp(argv[1], "named") == 0;

    /* Volatile, so that the compiler leaves the bug in. */
    volatile struct message *volatile stale = malloc(sizeof(struct message));
    if (stale == NULL) {
        return 1;
    }
    free((void *)stale);

    for (int i = 0; i < TRIES; i++) {
        struct secret *volatile secret = named ? s2alloc_malloc_in(SECRETS, sizeof *secret) : malloc(sizeof *secret);
        if (secret == NULL) {
            return 1;
        }
        memset(secret->key, 'S', sizeof secret->key);
        bool leaked = stale->text[32] == 'S';
        free(secret);
        if (leaked) {
            puts("the stale pointer read a secret");
            return 0;
        }
    }
    printf("the stale pointer met none of %d secrets\n", TRIES);
    return 0;
}
