/* A library for the recipes of docs/check.md. */
#include <stdlib.h>
#include <string.h>

char *copy_name(const char *name) { return strcpy(malloc(strlen(name) + 1), name); }
