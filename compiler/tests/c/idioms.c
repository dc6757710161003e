/* Correct C that a check of pointers could break or report. */
#include <getopt.h>
#include <iconv.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "plain.h"

static char *copy(const char *text) { return opaque(strdup(text)); }

static void vectors_to_the_kernel(void) {
    int ends[2];
    struct iovec *parts = malloc(2 * sizeof *parts);
    parts[0] = (struct iovec){copy("ab"), 2};
    parts[1] = (struct iovec){copy("cd"), 2};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    char *got = calloc(9, 1);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    CHECK(writev(ends[0], parts, 2) == 4 && sendmsg(ends[0], &message, 0) == 4);
    CHECK(recv(ends[1], got, 8, MSG_WAITALL) == 8 && strcmp(got, "abcdabcd") == 0);
}

static void arguments_to_a_child(void) {
    char **words = calloc(4, sizeof *words);
    words[0] = copy("/bin/sh"), words[1] = copy("-c"), words[2] = copy("exit 7");
    int status;
    pid_t child = fork();
    if (child == 0) _exit(execv(words[0], words));
    CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
}

static void format(char *to, const char *how, ...) {
    va_list values;
    va_start(values, how);
    vsnprintf(to, 16, how, values);
    va_end(values);
}

static void pointers_inside_libc(void) {
    char *text = malloc(16);
    format(text, "%s,%s", copy("a"), copy("b"));
    char *rest = text;
    CHECK(strsep(&rest, ",") == text && rest - text == 2 && *rest == 'b');

    char *words[] = {copy("program"), copy("-x"), copy("value"), NULL};
    CHECK(getopt(3, words, "x:") == 'x' && optarg == words[2] && *optarg == 'v');

    size_t room = 2;
    char *line = malloc(room);
    FILE *file = fmemopen(copy("a line that is longer than its buffer\n"), 38, "r");
    CHECK(getline(&line, &room, file) == 38 && line[37] == '\n' && fclose(file) == 0);

    char *from = copy("abc"), *to = text;
    size_t left = 3, space = 16;
    iconv_t converter = iconv_open("UTF-8", "ASCII");
    CHECK(iconv(converter, &from, &left, &to, &space) == 0 && to[-1] == 'c' && iconv_close(converter) == 0);

    size_t (*volatile measure)(const char *) = strlen;
    CHECK(measure(line) == 38);
}

/* Every other block is free, so that many ends lie near free memory. */
static void one_past_the_end(void) {
    for (size_t size = 1; size <= 160; size++) {
        char *blocks[32];
        for (int i = 0; i < 32; i++) blocks[i] = memset(opaque(malloc(size)), 1, size);
        for (int i = 0; i < 32; i += 2) free(blocks[i]);
        for (int i = 1; i < 32; i += 2) {
            char *end = opaque(blocks[i] + size);
            size_t sum = 0;
            memcpy(end, blocks[i], (size_t)unknown(0));
            CHECK(memchr(end, 1, (size_t)unknown(0)) == NULL && end[-1] == 1);
            while (end != blocks[i]) sum += (size_t)*--end;
            CHECK(sum == size);
            free(blocks[i]);
        }
    }
}

static void stale_but_not_used(void) {
    char *block = copy("text"), text[64];
    free(opaque(block));
    __builtin_prefetch(block);
    CHECK(snprintf(text, sizeof text, "%p %.*s%s", (void *)block, 0, block, "end") > 3);
    CHECK(strncmp(block, text, (size_t)unknown(0)) == 0 && fwrite(block, 1, (size_t)unknown(0), stdout) == 0);
}

static void growing_and_shrinking(void) {
    unsigned char *block = NULL;
    for (size_t size = 1; size < 4 << 20; size += size / 3 + 1) {
        block = opaque(realloc(block, size));
        block[0] = block[size - 1] = 1;
    }
    for (size_t size = 2 << 20; size > 0; size /= 2) {
        block = opaque(realloc(block, size));
        block[size - 1] = block[0];
    }
    CHECK(block[0] == 1);
    free(block);
}

static void mappings_after_large_blocks(void) {
    for (int i = 0; i < 300; i++) {
        free(opaque(malloc(1 << 20)));
        char *pages = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(pages != MAP_FAILED && pages[5000] == 0 && munmap(pages, 1 << 20) == 0);
    }
}

static void pointers_as_integers(void) {
    long *block = opaque(calloc(8, sizeof *block));
    uintptr_t flagged = (uintptr_t)unknown((long)block | 1);
    *(long *)(flagged & ~(uintptr_t)1) = 5;
    CHECK(*(long *)opaque(block) == 5);
    free((void *)(flagged - 1));
}

static ucontext_t outer, inner;
static jmp_buf place;

static void coroutine(void) {
    int local = 1;
    *(int *)opaque(&local) += 1;
    free(copy("text"));
    CHECK(local == 2);
}

static void other_flows_of_control(void) {
    CHECK(getcontext(&inner) == 0);
    inner.uc_stack = (stack_t){.ss_sp = malloc(60000), .ss_size = 60000};
    inner.uc_link = &outer;
    makecontext(&inner, coroutine, 0);
    CHECK(swapcontext(&outer, &inner) == 0);

    char *text = copy("a");
    if (setjmp(place) == 0) longjmp(place, 1);
    CHECK(*text == 'a');
}

static void *trade(void *shelf) {
    for (int i = 0; i < 20000; i++) {
        int *mine = malloc(24);
        *mine = 7;
        int *theirs = __atomic_exchange_n((int **)shelf, mine, __ATOMIC_ACQ_REL);
        CHECK(theirs == NULL || *theirs == 7);
        free(theirs);
    }
    return NULL;
}

static void blocks_between_threads(void) {
    pthread_t threads[3];
    int *shelf = NULL;
    for (int i = 0; i < 3; i++) CHECK(pthread_create(&threads[i], NULL, trade, &shelf) == 0);
    for (int i = 0; i < 3; i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

static int chosen(void) { return 3; }
static int (*choose(void))(void) { return unknown(1) ? chosen : NULL; }
int indirect(void) __attribute__((ifunc("choose")));

static char *early;
__attribute__((constructor)) static void construct(void) { *(early = copy("a")) = 'b'; }

static void before_main(void) { CHECK(indirect() == 3 && *early == 'b'); }

APART static long count_down(long *left) {
    if (--*left == 0) return unknown(4);
    __attribute__((musttail)) return ((long (*)(long *))opaque((void *)count_down))(left);
}

static void tail_calls(void) {
    long *left = malloc(sizeof *left);
    *left = 2000000;
    CHECK(count_down(left) == 4);
}

MAIN(CASE(vectors_to_the_kernel), CASE(arguments_to_a_child), CASE(pointers_inside_libc), CASE(one_past_the_end),
     CASE(stale_but_not_used), CASE(growing_and_shrinking), CASE(mappings_after_large_blocks),
     CASE(pointers_as_integers), CASE(other_flows_of_control), CASE(blocks_between_threads), CASE(before_main),
     CASE(tail_calls))
