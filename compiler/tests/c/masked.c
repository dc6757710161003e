/* Loops that become masked loads and gathers. A lane that is off may hold a stale pointer. */
#include "plain.h"

enum { COUNT = 256 };
static int wanted[COUNT], *pointers[COUNT];

APART int sum_of_array(const int *numbers) {
    int sum = 0;
    for (int i = 0; i < COUNT; i++) {
        if (wanted[i]) sum += numbers[i];
    }
    return sum;
}

APART int sum_of_pointers(void) {
    int sum = 0;
#pragma clang loop vectorize_width(8)
    for (int i = 0; i < COUNT; i++) {
        if (wanted[i]) sum += *pointers[i];
    }
    return sum;
}

static int *stale(void) {
    int *numbers = opaque(malloc(sizeof wanted));
    free(opaque(numbers));
    opaque(wanted);
    for (int i = 0; i < COUNT; i++) pointers[i] = numbers + i;
    return numbers;
}

static void all_off(void) { CHECK(sum_of_array(stale()) == 0 && sum_of_pointers() == 0); }

static void load(void) {
    wanted[37] = 1;
    unknown(sum_of_array(stale()));
}

static void gather(void) {
    wanted[37] = 1;
    stale();
    unknown(sum_of_pointers());
}

MAIN(CASE(all_off), CASE(load), CASE(gather))
