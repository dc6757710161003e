/* A plugin, with PLUGIN defined; and a host that loads it with RTLD_DEEPBIND and trades blocks with it. */
#include <dlfcn.h>

#include "testing.h"

#ifdef PLUGIN
void *trade(void *block) {
    void *aligned;
    CHECK(malloc_usable_size(block) == 40 && posix_memalign(&aligned, 64, 10) == 0);
    free(reallocarray(realloc(block, 80), 10, 10));
    free(strdup("text"));
    free(realloc(calloc(1, 10), 20));
    free(aligned_alloc(64, 64));
    return aligned;
}
#else
int main(int argc, char **argv) {
    void *plugin = dlopen(argv[argc - 1], RTLD_NOW | RTLD_DEEPBIND);
    CHECK(plugin != NULL);
    if (argc > 2) {
        free(((void *(*)(size_t))dlsym(plugin, "malloc"))(40));
    }
    free(((void *(*)(void *))dlsym(plugin, "trade"))(malloc(40)));
}
#endif
