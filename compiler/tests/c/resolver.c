/* An indirect function whose resolver has a helper. In a static program they run before there is a thread pointer. */
static int nothing(void) { return 0; }
static int (*volatile probe)(void) = nothing;
static int something(void) { return 1; }
__attribute__((noinline)) static int is_fancy(void) { return probe(); }
static void *choose(void) { return is_fancy() ? something : nothing; }
int chosen(void) __attribute__((ifunc("choose")));

int main(void) { return chosen(); }
