// Three planted bugs. A comment names each line that a report must lead to.
#include <cstdio>
#include <memory>
#include <vector>

namespace planted {

// Keeps the compiler from seeing the bugs, and from turning a last call into a jump.
template <class T> T *hide(T *pointer) {
    __asm__ volatile("" : "+r"(pointer) : : "memory");
    return pointer;
}

struct Account {
    long number = 1;
    long balance = 0;
};

[[gnu::noinline]] void overflow(std::size_t count) {
    {
        std::vector<int> values(count); // overflow: allocated
        hide(values.data())[count] = 7; // overflow: accessed
        hide(values.data());
    } // overflow: noticed
    hide<int>(nullptr);
}

[[gnu::noinline]] void double_free() {
    Account *account = new Account; // double free: allocated
    Account *alias = hide(account);
    delete account; // double free: freed
    delete alias;   // double free: noticed
    hide<Account>(nullptr);
}

[[gnu::noinline]] void write_after_free() {
    auto account = std::make_unique<Account>(); // write after free: allocated
    Account *alias = hide(account.get());
    account.reset(); // write after free: freed
    alias->balance = 100; // write after free: accessed
    hide(alias);
}

} // namespace planted

int main() {
    planted::overflow(50);
    planted::double_free();
    planted::write_after_free();
    std::puts("done");
}
