// A shim to preload into nginx. It gives each answer a leak, and an answer of 418 an overflow.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>

#define STATUS_LEN (sizeof "HTTP/1.1 200" - 1)

static void *volatile latest;

__attribute__((noipa)) static void remember(const char *head) {
    latest = memcpy(malloc(16 << 10), head, STATUS_LEN); // the leak
}

__attribute__((noipa)) static void audit(const char *head, size_t len) {
    char *copy = malloc(len);
    latest = memcpy(copy, head, len);
    ((volatile char *)copy)[len] = '\0';
    free(copy); // the overflow
    latest = NULL;
}

ssize_t writev(int socket, const struct iovec *pieces, int count) {
    static ssize_t (*next)(int, const struct iovec *, int);
    if (!next) {
        next = dlsym(RTLD_NEXT, "writev");
        // Under Yama, the test could not otherwise read a process that is not its child.
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    }
    const char *head = count > 0 && pieces[0].iov_len >= STATUS_LEN ? pieces[0].iov_base : "";
    if (strncmp(head, "HTTP/1.1 ", 9) == 0) {
        remember(head);
        if (strncmp(head + 9, "418", 3) == 0) audit(head, STATUS_LEN);
    }
    return next(socket, pieces, count);
}
