/* `host LIBRARY` loads the library privately, and calls its `work`. */
#include <dlfcn.h>

#include "testing.h"

int main(int argc, char **argv) {
    void *library = dlopen(argv[argc - 1], RTLD_NOW);
    CHECK(library != NULL);
    return ((int (*)(void))dlsym(library, "work"))();
}
