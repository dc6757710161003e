/* Programs that look for what should be secret: the key, and the addresses that a sibling will get. */
#include <sys/syscall.h>

#include "testing.h"

/* What `S2ALLOC_TEST=known_secret` makes the key, and its last round key. They are
 * read-only and compared a byte at a time, so the search makes no copy that it could find. */
static const unsigned char KEY[16] = {0x2b, 0x7e, 0x15, 0x16, 0x28, 0xae, 0xd2, 0xa6,
                                      0xab, 0xf7, 0x15, 0x88, 0x09, 0xcf, 0x4f, 0x3c};
static const unsigned char LAST_ROUND_KEY[16] = {0xd0, 0x14, 0xf9, 0xa8, 0xc9, 0xee, 0x25, 0x89,
                                                 0xe1, 0x3f, 0x0c, 0xc8, 0xb6, 0x63, 0x0c, 0xa6};

struct mapping {
    uintptr_t start, end;
    char access[5];
};

static size_t read_mappings(struct mapping *mappings, size_t room) {
    static char text[256 * KIB];
    size_t length = 0, count = 0;
    int file = open("/proc/self/maps", O_RDONLY);
    for (ssize_t more; (more = read(file, text + length, sizeof text - 1 - length)) > 0;) {
        length += (size_t)more;
    }
    for (char *line = strtok(text, "\n"); line != NULL; line = strtok(NULL, "\n"), count++) {
        CHECK(count < room);
        struct mapping *mapping = &mappings[count];
        CHECK(sscanf(line, "%lx-%lx %4s", &mapping->start, &mapping->end, mapping->access) == 3);
    }
    return count;
}

/* Counts the copies of either half of `secret`. Pages that are not resident were never written, or are guards. */
static size_t copies(const struct mapping *mapping, const volatile unsigned char *secret) {
    size_t found = 0, page = page_size();
    for (uintptr_t start = mapping->start; start < mapping->end; start += page) {
        unsigned char resident = 0;
        if (mincore((void *)start, page, &resident) != 0 || !(resident & 1)) {
            continue;
        }
        const volatile unsigned char *bytes = (const unsigned char *)start;
        for (size_t at = 0; at + 8 <= page; at++) {
            for (size_t half = 0; half < 16; half += 8) {
                size_t same = 0;
                while (same < 8 && bytes[at + same] == secret[half + same]) {
                    same++;
                }
                found += same == 8;
            }
        }
    }
    return found;
}

static void ignore(int signal_number) {
    (void)signal_number;
}

__attribute__((noinline)) static void search(void) {
    /* The kernel saves every register in a signal's frame, which gets a stack that nothing overwrites. */
    static char signal_stack[128 * KIB];
    stack_t stack = {.ss_sp = signal_stack, .ss_size = sizeof signal_stack};
    struct sigaction action = {.sa_handler = ignore, .sa_flags = SA_ONSTACK};
    CHECK(sigaltstack(&stack, NULL) == 0 && sigaction(SIGUSR1, &action, NULL) == 0 && raise(SIGUSR1) == 0);

    static struct mapping mappings[2048];
    size_t count = read_mappings(mappings, COUNT(mappings)), guarded = 0, strays = 0;
    for (size_t i = 1; i < count; i++) {
        const struct mapping *it = &mappings[i];
        if (it->access[0] != 'r' || it->access[1] != 'w') {
            continue;
        }
        if (it[-1].end == it->start && it[-1].access[0] == '-' && it[1].start == it->end && it[1].access[0] == '-') {
            guarded += copies(it, KEY) + copies(it, LAST_ROUND_KEY);
        } else {
            strays += copies(it, KEY);
        }
    }
    say("guarded=%zu", guarded);
    say("strays=%zu", strays);
}

/* `find_the_key BLOCKS`. The search runs far down the stack, and so spares what earlier calls left there. */
static void find_the_key(void) {
    for (size_t i = 0; i < numbers[0]; i++) {
        release(allocate(40));
    }
    opaque(__builtin_alloca(opaque_size(128 * KIB)));
    search();
    opaque(NULL);
}

enum { CHILDREN = 4, DRAWS = 16 };

static void draw_after_a_reseed(uintptr_t *addresses) {
    for (int i = 0; i < 300000; i++) {
        release(allocate(40));
    }
    for (size_t i = 0; i < DRAWS; i++) {
        addresses[i] = (uintptr_t)allocate(40);
    }
}

/* The children start from one state, and no fork handler runs. */
static void raw_children_differ(void) {
    uintptr_t(*drawn)[DRAWS] = map_memory((CHILDREN + 1) * sizeof *drawn, MAP_SHARED);
    warm_up(40);
    for (size_t i = 0; i < CHILDREN; i++) {
        pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
        if (child == 0) {
            draw_after_a_reseed(drawn[i]);
            _exit(0);
        }
        CHECK(wait_for(child) == 0);
    }
    draw_after_a_reseed(drawn[CHILDREN]);
    for (size_t i = 0; i <= CHILDREN; i++) {
        for (size_t j = 0; j < i; j++) {
            CHECK(memcmp(drawn[i], drawn[j], sizeof *drawn) != 0);
        }
    }
}

MAIN(CASE(find_the_key), CASE(raw_children_differ))
