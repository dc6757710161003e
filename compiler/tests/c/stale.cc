// Uses of stale pointers in C++. Each case should end in a report.
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "plain.h"

template <class T> static T *hidden(T *pointer) { return static_cast<T *>(opaque(pointer)); }

struct Shape {
    virtual ~Shape() = default;
    virtual long area() const { return side * side; }
    long side = 2;
};

static void virtual_call() {
    Shape *shape = hidden(new Shape);
    delete hidden(shape);
    unknown(shape->area());
}

static void virtual_call_after_reuse() {
    Shape *shape = hidden(new Shape);
    delete hidden(shape);
    for (int i = 0; i < 20000; i++) delete hidden(new Shape);
    for (int i = 0; i < 50000; i++) hidden(new Shape);
    unknown(shape->area());
}

static void invalidated_iterator() {
    std::vector<int> numbers(4);
    auto first = hidden(&numbers)->begin();
    *first = 1;
    numbers.resize(unknown(1000));
    unknown(first[1]);
}

static void erased_entry() {
    std::map<int, int> map{{1, 2}, {3, 4}};
    int &value = hidden(&map)->at(1);
    map.erase(1);
    unknown(value);
}

static void dead_string() {
    const char *text = hidden(std::string(unknown(100), 'x').c_str());
    unknown(text[50]);
}

APART static void give_up(int *number) {
    if (*number != 1) return;
    delete number;
    throw 1;
}

static void freed_by_a_thrower() {
    int *number = hidden(new int(0));
    ++*number;
    try {
        give_up(number);
    } catch (int) {
        unknown(*number);
    }
}

static void released_by_unwinding() {
    int *number = nullptr;
    try {
        auto owner = std::make_unique<int>(1);
        number = hidden(owner.get());
        throw 1;
    } catch (int) {
        unknown(*number);
    }
}

static void array() {
    short *numbers = hidden(new short[50]);
    delete[] hidden(numbers);
    numbers[49] = 1;
}

MAIN(CASE(virtual_call), CASE(virtual_call_after_reuse), CASE(invalidated_iterator), CASE(erased_entry),
     CASE(dead_string), CASE(released_by_unwinding), CASE(freed_by_a_thrower), CASE(array))
