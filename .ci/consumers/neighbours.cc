// A program with its own operator new, another Rust library, and a use for libm's errno.
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <cstring>

extern "C" std::size_t sum_in_rust(std::size_t count);

static int news;

void *operator new(std::size_t size) {
    news++;
    return std::malloc(size);
}

int main(int argc, char **) {
    volatile double negative = -1, root = std::sqrt(negative);
    bool is_libms = errno == EDOM && root != root;
    char *volatile block = new char[24];
    std::memset(block, 'x', 24 + (argc > 1));
    delete[] block;
    return is_libms && news == 1 && sum_in_rust(4) == 6 ? 0 : 1;
}
