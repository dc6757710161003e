#include <stdlib.h>

char *copy_name(const char *name);

int main(void) { free(copy_name("Ada")); }
