/* A library that overflows a block in its destructor. */
#include "testing.h"

__attribute__((destructor)) static void overflow(void) {
    allocate(8)[8] = 1;
}
