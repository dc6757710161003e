/* What the test programs share. plain.c is never instrumented, and the optimiser cannot see into it. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))
#define CHECK(condition) ((condition) ? (void)0 : failed(#condition, __LINE__))

#ifdef __cplusplus
extern "C" {
#endif

/* These return their argument. */
void *opaque(const void *pointer);
long unknown(long number);

void *plain_malloc(size_t size);
void plain_free(void *block);
void plain_repeat(void (*callback)(void), int times);
/* The path word, as malloc would see it. */
uint64_t path_now(void);
__attribute__((noreturn)) void failed(const char *condition, int line);

struct test_case {
    const char *name;
    void (*run)(void);
};
#define CASE(name) {#name, name}
#define MAIN(...) \
    int main(int argc, char **argv) { \
        static const struct test_case cases[] = {__VA_ARGS__, {NULL, NULL}}; \
        return run_cases(cases, argc > 1 ? argv[1] : NULL); \
    }
/* Runs the case of that name, or without a name all of them. */
int run_cases(const struct test_case *cases, const char *name);

#ifdef __cplusplus
}
#endif
