// Releases blocks by the wrong call, and then by the right one.
#include <cstdlib>

static int *volatile block;

int main() {
    block = new int[4]; // array: allocated
    delete block;       // array: noticed
    block = new int;    // object: allocated
    std::free(block);   // object: noticed
    block = static_cast<int *>(std::malloc(sizeof(int))); // malloc: allocated
    delete block;                                         // malloc: noticed

    delete[] (block = new int[4]);
    delete (block = new int);
    std::free(block = static_cast<int *>(std::malloc(sizeof(int))));
}
