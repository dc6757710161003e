// A program with its own operator new and another Rust library.
#include <cstdlib>
#include <cstring>

extern "C" std::size_t sum_in_rust(std::size_t count);

static int news;

void *operator new(std::size_t size) {
    news++;
    return std::malloc(size);
}

int main(int argc, char **) {
    char *volatile block = new char[24];
    std::memset(block, 'x', 24 + (argc > 1));
    delete[] block;
    return news == 1 && sum_in_rust(4) == 6 ? 0 : 1;
}
