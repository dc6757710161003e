/* Keeps many values in registers across a stale read. */
#include "plain.h"

APART static double mix(const long *block, long a, long b, long c, long d, long e, double x, double y) {
    long f = a * b, g = b * c, h = c * d, i = d * e, j = e * a;
    __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d), "+r"(e), "+r"(f), "+r"(g), "+r"(h), "+r"(i), "+r"(j));
    (void)*(const volatile long *)block;
    __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d), "+r"(e), "+r"(f), "+r"(g), "+r"(h), "+r"(i), "+r"(j));
    return (double)(a + b + c + d + e + f + g + h + i + j) * x + y;
}

int main(void) {
    long *block = opaque(malloc(32));
    free(opaque(block));
    double x = (double)unknown(2), y = (double)unknown(3);
    CHECK(mix(block, unknown(1), unknown(2), unknown(3), unknown(4), unknown(5), x, y) == 123);
}
