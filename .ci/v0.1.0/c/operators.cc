// A program that allocates only through C++'s operators.
#include <cstdint>
#include <cstring>
#include <new>
#include <vector>

static bool exhaustion_throws() {
    try {
        ::operator delete(::operator new(PTRDIFF_MAX / 2));
    } catch (const std::bad_alloc &) {
        return true;
    }
    return false;
}

int main(int argc, char **) {
    std::size_t excess = argc > 1;
    std::vector<char> block(24);
    std::memset(block.data(), 'x', block.size() + excess);
    return exhaustion_throws() ? 0 : 1;
}
