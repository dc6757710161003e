/* A library with one of C++'s operators, and with enough names for its symbols' pages to hold no code. */
#define NAMED(digits) int a_name_that_is_long_enough_to_fill_the_table_of_strings_within_few_symbols_##digits;
#define FOUR(of, digits) of(digits##0) of(digits##1) of(digits##2) of(digits##3)
#define SIXTEEN(digits) FOUR(NAMED, digits##0) FOUR(NAMED, digits##1) FOUR(NAMED, digits##2) FOUR(NAMED, digits##3)
#define SIXTY_FOUR(digits) SIXTEEN(digits##0) SIXTEEN(digits##1) SIXTEEN(digits##2) SIXTEEN(digits##3)

SIXTY_FOUR(1)
SIXTY_FOUR(2)

void _ZdlPv(void *block) {
    (void)block;
}
