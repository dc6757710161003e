/* What s2alloc must not do to its host, and other ways into its heap than the usual names. */
#include <dlfcn.h>
#include <link.h>

#include "testing.h"

/* The permissions of the mapping that holds `address`, such as "r--p". */
static bool has_permission(uintptr_t address, char letter) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512], permissions[5] = "";
    for (uintptr_t start, end; fgets(line, sizeof line, maps);) {
        if (sscanf(line, "%lx-%lx %4s", &start, &end, permissions) == 3 && start <= address && address < end) {
            break;
        }
    }
    fclose(maps);
    return strchr(permissions, letter) != NULL;
}

struct search {
    uintptr_t wanted;
    size_t found;
};

static int search_library(struct dl_phdr_info *image, size_t size, void *argument) {
    struct search *search = argument;
    for (size_t i = 0; size && strstr(image->dlpi_name, "libs2alloc") && i < image->dlpi_phnum; i++) {
        const ElfW(Phdr) *header = &image->dlpi_phdr[i];
        uintptr_t start = (image->dlpi_addr + header->p_vaddr + 7) & ~7ul, end = start + header->p_memsz - 7;
        for (uintptr_t at = start; header->p_type == PT_LOAD && (header->p_flags & PF_W) && at < end; at += 8) {
            if (*(uintptr_t *)at == search->wanted) {
                CHECK(!has_permission(at, 'w'));
                search->found++;
            }
        }
    }
    return 0;
}

static const char *const DETOURED[] = {"popen", "prctl", "strcat"};

static uintptr_t libcs(const char *name) {
    return (uintptr_t)dlsym(dlopen("libc.so.6", RTLD_NOW), name);
}

/* For a run without s2alloc, which changes these symbols. */
static void distances(void) {
    for (size_t i = 0; i < COUNT(DETOURED); i++) {
        say("%s=%zu", DETOURED[i], libcs(DETOURED[i]) - libcs("getpid"));
    }
}

/* It takes those distances. */
static void detours_are_read_only(void) {
    for (size_t i = 0; i < COUNT(DETOURED); i++) {
        struct search search = {libcs("getpid") + numbers[i], 0};
        CHECK(libcs(DETOURED[i]) != search.wanted);
        dl_iterate_phdr(search_library, &search);
        CHECK(search.found != 0);
    }
}

static void libcs_handle_has_the_whole_family(void) {
    const char *names[] = {"malloc",      "free",         "reallocarray", "malloc_trim",   "mallopt",
                           "mallinfo",    "malloc_stats", "malloc_info",  "__libc_malloc", "__libc_free",
                           "__libc_calloc", "mallinfo2"};
    void *libc = dlopen("libc.so.6", RTLD_NOW);
    for (size_t i = 0; i < COUNT(names); i++) {
        void *found = dlsym(libc, names[i]);
        Dl_info origin;
        CHECK(found == NULL || (dladdr(found, &origin) && strstr(origin.dli_fname, "libs2alloc")));
    }
}

static void jemallocs_functions_share_the_heap(void) {
    enum { ALIGN_256 = 8, ZERO = 0x40 };
    void *(*mallocx)(size_t, int) = dlsym(RTLD_DEFAULT, "mallocx");
    void *(*rallocx)(void *, size_t, int) = dlsym(RTLD_DEFAULT, "rallocx");
    size_t (*xallocx)(void *, size_t, size_t, int) = dlsym(RTLD_DEFAULT, "xallocx");
    size_t (*sallocx)(void *, int) = dlsym(RTLD_DEFAULT, "sallocx");
    size_t (*nallocx)(size_t, int) = dlsym(RTLD_DEFAULT, "nallocx");
    void (*dallocx)(void *, int) = dlsym(RTLD_DEFAULT, "dallocx");
    void (*sdallocx)(void *, size_t, int) = dlsym(RTLD_DEFAULT, "sdallocx");
    CHECK(mallocx && rallocx && xallocx && sallocx && nallocx && dallocx && sdallocx);
    /* As redis does. */
    release(memset(allocate(21), 1, nallocx(21, 0)));
    CHECK(nallocx(SIZE_MAX, 0) == 0);
    unsigned char *block = mallocx(100, ALIGN_256 | ZERO);
    CHECK(is_aligned(block, 256) && all_bytes_are(block, 100, 0) && sallocx(block, 0) == 100);
    block = rallocx(memset(block, 7, 100), 5000, ALIGN_256 | ZERO);
    CHECK(is_aligned(block, 256) && all_bytes_are(block, 100, 7) && all_bytes_are(block + 100, 4900, 0));
    CHECK(xallocx(block, 9000, 0, 0) == malloc_usable_size(block));
    release(rallocx(block, 50, 0));
    dallocx(allocate(30), 0);
    sdallocx(allocate(30), 30, 0);
}

static volatile unsigned char *page;

static void open_page(int number) {
    (void)number;
    CHECK(mprotect((void *)page, page_size(), PROT_READ | PROT_WRITE) == 0);
}

/* Each setter shows the program its own handler, and leaves s2alloc's in front. The last access is to a freed block. */
static void set_handler(void) {
    const char *names[] = {"signal", "ssignal", "bsd_signal", "sysv_signal", "__sysv_signal", "sigset"};
    sighandler_t (*setter)(int, sighandler_t) = dlsym(RTLD_DEFAULT, names[numbers[0]]);
    CHECK(setter(SIGSEGV, open_page) == SIG_DFL && setter(SIGSEGV, SIG_DFL) == open_page);
    volatile unsigned char *block = allocate(MIB);
    release((void *)block);
    (void)*block;
}

static void default_has_no_handler(void) {
    char text[4096] = {0};
    CHECK(read(open("/proc/self/status", O_RDONLY), text, sizeof text - 1) > 0);
    say("caught=%llu", strtoull(strstr(text, "SigCgt:") + 7, NULL, 16) >> (SIGSEGV - 1) & 1);
}

MAIN(CASE(distances), CASE(detours_are_read_only), CASE(libcs_handle_has_the_whole_family), CASE(jemallocs_functions_share_the_heap),
     CASE(set_handler), CASE(default_has_no_handler))
