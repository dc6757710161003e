/* Says whether it runs with raised privileges, then frees a block twice. */
#include <sys/auxv.h>

#include "testing.h"

int main(void) {
    say("secure=%lu", getauxval(AT_SECURE));
    unsigned char *block = allocate(100);
    release(block);
    release(block);
    return 0;
}
