/* What the test programs share: checks, a table of cases, and ways to look at the process.
 *
 * Nothing here allocates, so looking does not disturb the heap. A program is run as
 * `program CASE [NUMBER...]` and prints its findings as `name=NUMBER`. */
#ifndef TESTING_H
#define TESTING_H

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Weak, since most C libraries lack them. */
#ifndef __cplusplus
void free_sized(void *block, size_t size) __attribute__((weak));
void free_aligned_sized(void *block, size_t alignment, size_t size) __attribute__((weak));
#endif

#if defined __GLIBC__ && __GLIBC_MINOR__ < 33
struct mallinfo2 {
    size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
};
struct mallinfo2 mallinfo2(void) __attribute__((weak));
#endif

/* Writes one line at once, so that an abort loses nothing. */
__attribute__((format(printf, 1, 2))) static inline void say(const char *format, ...) {
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line - 1, format, arguments);
    va_end(arguments);
    strcat(line, "\n");
    if (write(STDOUT_FILENO, line, strlen(line)) < 0) {
        _exit(2);
    }
}

/* Exits rather than aborts: SIGABRT is the allocator's. */
#define CHECK(condition)                                                                \
    do {                                                                                \
        if (!(condition)) {                                                             \
            say("%s:%d: failed: %s (errno %d)", __FILE__, __LINE__, #condition, errno); \
            _exit(1);                                                                   \
        }                                                                               \
    } while (0)

/* Hide a value's origin, so that the compiler neither warns of a misuse nor builds on it. */
static inline unsigned char *opaque(void *pointer) {
    __asm__ volatile("" : "+r"(pointer) : : "memory");
    return (unsigned char *)pointer;
}

static inline size_t opaque_size(size_t size) {
    __asm__ volatile("" : "+r"(size));
    return size;
}

static inline unsigned char *allocate(size_t size) {
    void *block = malloc(size);
    CHECK(block != NULL);
    return opaque(block);
}

static inline unsigned char *allocate_filled(size_t size, int byte) {
    return (unsigned char *)memset(allocate(size), byte, size);
}

/* Frees a block without the compiler knowing which. */
static inline void release(void *block) {
    free(opaque(block));
}

/* Zeroed memory from outside the heap. Forked children share it if `sharing` is MAP_SHARED. */
static inline void *map_memory(size_t size, int sharing) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static inline unsigned char **pointer_table(size_t count) {
    return (unsigned char **)map_memory(count * sizeof(void *), MAP_PRIVATE);
}

static inline bool all_bytes_are(const void *start, size_t size, unsigned char byte) {
    const unsigned char *bytes = (const unsigned char *)start;
    return size == 0 || (bytes[0] == byte && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static inline bool is_aligned(const void *block, size_t alignment) {
    return block != NULL && (uintptr_t)block % alignment == 0;
}

/* Whether two blocks of `size` bytes share a byte. */
static inline bool overlap(const void *one, const void *other, size_t size) {
    return (uintptr_t)one < (uintptr_t)other + size && (uintptr_t)other < (uintptr_t)one + size;
}

static inline int by_address(const void *one, const void *other) {
    uintptr_t left = *(const uintptr_t *)one;
    uintptr_t right = *(const uintptr_t *)other;
    return (left > right) - (left < right);
}

static inline size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* Takes this thread past its quiet start, so that it has a cache of its own for `size`. */
static inline void warm_up(size_t size) {
    for (int i = 0; i < 300; i++) {
        release(allocate(size));
    }
}

static inline pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) == 0);
    CHECK(pthread_attr_setstacksize(&attributes, 256 * KIB) == 0);
    CHECK(pthread_create(&thread, &attributes, body, argument) == 0);
    pthread_attr_destroy(&attributes);
    return thread;
}

static inline void *join_thread(pthread_t thread) {
    void *result;
    CHECK(pthread_join(thread, &result) == 0);
    return result;
}

/* Returns the child's wait status, which is 0 for success. */
static inline int wait_for(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    return status;
}

/* The bytes in a line of /proc/self/status, such as "VmRSS:". */
static inline size_t status_bytes(const char *field) {
    char text[4096] = {0};
    int file = open("/proc/self/status", O_RDONLY);
    CHECK(file >= 0 && read(file, text, sizeof text - 1) > 0);
    close(file);
    const char *line = strstr(text, field);
    CHECK(line != NULL);
    return strtoul(line + strlen(field), NULL, 10) * KIB;
}

static inline size_t resident_bytes(void) {
    return status_bytes("VmRSS:");
}

static inline size_t mapped_bytes(void) {
    return status_bytes("VmSize:");
}

static inline size_t mapping_count(void) {
    char text[4096];
    size_t lines = 0;
    int file = open("/proc/self/maps", O_RDONLY);
    CHECK(file >= 0);
    for (ssize_t length; (length = read(file, text, sizeof text)) > 0;) {
        for (ssize_t i = 0; i < length; i++) {
            lines += text[i] == '\n';
        }
    }
    close(file);
    return lines;
}

/* Prints a measurement, and fails if it is over the limit. */
#define CHECK_AT_MOST(name, measured, limit)                     \
    do {                                                         \
        size_t value_ = (measured), limit_ = (limit);            \
        say("%s=%zu (at most %zu)", name, value_, limit_);       \
        CHECK(value_ <= limit_);                                 \
    } while (0)

static inline size_t growth(size_t before, size_t after) {
    return after > before ? after - before : 0;
}

static inline sigjmp_buf *fault_exit(void) {
    static sigjmp_buf buffer;
    return &buffer;
}

static inline void leave_fault(int signal_number) {
    siglongjmp(*fault_exit(), signal_number);
}

/* Makes `readable` possible. For one thread only. */
static inline void catch_faults(void) {
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_handler = leave_fault;
    action.sa_flags = SA_NODEFER;
    CHECK(sigaction(SIGSEGV, &action, NULL) == 0);
}

__attribute__((unused, noinline)) static bool readable(const volatile unsigned char *address) {
    if (sigsetjmp(*fault_exit(), 0) != 0) {
        return false;
    }
    (void)*address;
    return true;
}

/* The numbers after the case's name on the command line; 0 where there is none. */
__attribute__((unused)) static size_t numbers[4];

struct test_case {
    const char *name;
    void (*run)(void);
};

#define CASE(function) {#function, function}

static inline int run_case(const struct test_case *cases, size_t count, int argc, char **argv) {
    CHECK(argc >= 2 && (size_t)argc - 2 <= COUNT(numbers));
    for (int i = 2; i < argc; i++) {
        numbers[i - 2] = strtoul(argv[i], NULL, 0);
    }
    for (size_t i = 0; i < count; i++) {
        if (strcmp(cases[i].name, argv[1]) == 0) {
            cases[i].run();
            return 0;
        }
    }
    say("no such case: %s", argv[1]);
    return 2;
}

#define MAIN(...)                                              \
    int main(int argc, char **argv) {                          \
        static const struct test_case cases[] = {__VA_ARGS__}; \
        return run_case(cases, COUNT(cases), argc, argv);      \
    }

#endif
