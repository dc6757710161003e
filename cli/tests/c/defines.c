/* Defines the function that -DNAME gives, as another allocator would. */
#include <stddef.h>

void *NAME(size_t size) {
    (void)size;
    return NULL;
}

int main(void) {
    return 0;
}
