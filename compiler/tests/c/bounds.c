/* Accesses outside a block, which `bounds=on` reports; and code that must work the same in a function's twin. */
#include <stdarg.h>
#include <stdint.h>

#include "plain.h"

struct wide {
    long words[4];
};

static int *numbers(void) { return opaque(calloc(5, sizeof(int))); }

static void one_past(void) {
    int *all = numbers(), sum = 0;
    for (int i = 0, last = unknown(5); i <= last; i++) sum += ((volatile int *)all)[i];
    unknown(sum);
}

static void one_before(void) { ((volatile char *)numbers())[-1] = 1; }

static void fresh(void) { ((volatile char *)malloc(unknown(7)))[7] = 1; }

static void copied(void) {
    struct wide copy = *(struct wide *)numbers();
    opaque(&copy);
}

APART void store(int count, ...) {
    va_list values;
    va_start(values, count);
    va_arg(values, int *)[count] = 1;
    va_end(values);
}

static void variadic(void) { store(unknown(5), numbers()); }

/* An interpreter, whose table holds the addresses of labels. */
APART int interpret(const unsigned char *code, const int *values) {
    static void *const steps[] = {&&add, &&next, &&end};
    int sum = 0;
    goto *steps[*code++];
add:
    sum += *values;
    goto *steps[*code++];
next:
    values += 5;
    goto *steps[*code++];
end:
    return sum;
}

static void computed_goto(void) { unknown(interpret(opaque("\0\1\0\2"), numbers())); }

static void large_atomic(void) {
    struct wide copy;
    __atomic_load((struct wide *)numbers(), &copy, __ATOMIC_SEQ_CST);
    opaque(&copy);
}

static void correct(void) {
    int *all = numbers();
    store(4, all);
    all[0] = 21;
    CHECK(all[4] == 1 && interpret(opaque("\0\0\1\2"), all) == 42);
    CHECK((uint32_t)((volatile uint64_t *)all)[2] == 1);
}

MAIN(CASE(one_past), CASE(one_before), CASE(fresh), CASE(copied), CASE(variadic), CASE(computed_goto), CASE(large_atomic),
     CASE(correct))
