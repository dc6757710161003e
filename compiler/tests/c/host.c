/* Calls lines.c as a library: one that it is linked to, or one that is named. */
#include <dlfcn.h>

int misuse(void) __attribute__((weak));

int main(int argc, char **argv) {
    return argc > 1 ? ((int (*)(void))dlsym(dlopen(argv[1], RTLD_NOW), "misuse"))() : misuse();
}
