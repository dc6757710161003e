#include "plain.h"

extern __thread uint64_t __s2alloc_path_v1 __attribute__((tls_model("initial-exec")));

void *opaque(const void *pointer) { return (void *)pointer; }
long unknown(long number) { return number; }
void *plain_malloc(size_t size) {
    void *volatile block = malloc(size); /* so that this is no tail call */
    return block;
}
void plain_free(void *block) { free(block); }
uint64_t path_now(void) { return __s2alloc_path_v1; }

void plain_repeat(void (*callback)(void), int times) {
    while (times-- > 0) callback();
}

void failed(const char *condition, int line) {
    fprintf(stderr, "line %d: expected %s\n", line, condition);
    exit(1);
}

int run_cases(const struct test_case *cases, const char *name) {
    int ran = 0;
    for (; cases->name != NULL; cases++) {
        if (name == NULL || strcmp(name, cases->name) == 0) {
            cases->run();
            ran++;
        }
    }
    CHECK(ran > 0);
    return 0;
}
