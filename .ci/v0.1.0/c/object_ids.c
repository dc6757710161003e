/* A stale pointer to a message reads a secret, unless it is tagged.
 *
 *   cargo build --release
 *   cc -Iffi/include examples/object_ids.c target/release/libs2alloc.a -o target/object_ids
 *   target/object_ids          # reads the secret
 *   target/object_ids tagged   # is reported
 */
#include <s2alloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct message {
    char text[64];
};

struct secret {
    char key[64];
};

int main(int argc, char **argv) {
    /* Volatile, so that the compiler leaves the bug in. */
    struct message *volatile stale = malloc(sizeof(struct message));
    if (argc > 1 && strcmp(argv[1], "tagged") == 0) {
        stale = s2alloc_tag(stale);
    }
    free(stale);

    /* Secrets come and go, until one has the message's address. */
    for (int i = 0; i < 1000000; i++) {
        struct secret *secret = malloc(sizeof *secret);
        if (secret == NULL) {
            return 1;
        }
        strcpy(secret->key, "hunter2");
        if (s2alloc_untag(stale) == secret) {
            /* An untagged pointer passes through the check. */
            const struct message *message = s2alloc_check(stale);
            if (message != NULL) {
                printf("the stale pointer read \"%s\"\n", message->text);
            }
            free(secret);
            return 0;
        }
        free(secret);
    }
    puts("the address was not reused");
    return 0;
}
