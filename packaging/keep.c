/* Keeps s2alloc in a program that allocates only through other libraries, by referring to it.
 *
 * Flags cannot do that, since CMake, Meson and libtool each move them away from the library that they are meant for.
 * So this is installed as libs2alloc_keep.a, which, like glibc's libmcheck.a, is an object under an archive's name:
 * -l finds it, and the linker takes it whether or not anything needs it. */
#include <s2alloc.h>

/* A constructor outlasts --gc-sections. */
__attribute__((constructor)) static void keep_s2alloc(void) { (void)s2alloc_version(); }
