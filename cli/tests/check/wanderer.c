/* `wanderer FOLDER LIBRARY` loads the library from the folder, leaves that, and calls the library's `main`. */
#include <dlfcn.h>
#include <unistd.h>

int main(int argc, char **argv) {
    void *library = argc == 3 && chdir(argv[1]) == 0 ? dlopen(argv[2], RTLD_NOW) : NULL;
    if (library == NULL || chdir("/") != 0) {
        return 1;
    }
    return ((int (*)(int, char **))dlsym(library, "main"))(1, argv);
}
