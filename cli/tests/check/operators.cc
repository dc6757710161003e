// Has its own `operator new` or `operator delete`, and leaves the other forms to the library. It makes no mistake.
#include <cstdlib>
#include <new>
#include <string>

#ifdef OWN_NEW
void *operator new(std::size_t size) {
    return std::malloc(size);
}
#else
void operator delete(void *block) noexcept {
    std::free(block);
}
#endif

static int *volatile block;

int main() {
    delete (block = new int);
    delete[] (block = new int[4]);
    delete (block = new (std::nothrow) int);
    ::operator delete(block = new int);
    std::string text(100, 'x');
    text += text;
}
