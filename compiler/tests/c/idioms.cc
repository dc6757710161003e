// Correct C++ that a check of pointers could break or report.
#include <algorithm>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "plain.h"

// In each of these, LLVM would load through the reference whether or not the source does.
APART int read_if_kept(int &number, bool is_kept) {
    if (!is_kept) delete &number;
    unknown(0);
    return is_kept ? number : 0;
}

APART int read_one(int &first, int &second, bool is_first) {
    delete (is_first ? &second : &first);
    return *(is_first ? &first : &second);
}

APART long add_if_kept(int &number, bool is_kept, long count) {
    if (!is_kept) delete &number;
    long sum = 0;
    for (long i = 0; i < count; i++) sum = is_kept && i % 3 ? sum * 7 + number : sum + i;
    return sum;
}

struct Counted {
    int references = 1, value = 5;
    APART int release() {
        bool is_last = --references == 0;
        if (is_last) delete this;
        unknown(0);
        return is_last ? 0 : value;
    }
};

// A variable that a loop may update is kept in a register, and so is loaded before the loop.
APART static int sum_if_kept(const int *values, int count, int is_deleted) {
    char *sum = new char(0);
    if (is_deleted) delete sum;
    for (int i = 0; i < count; i++) {
        if (values[i] > is_deleted) *sum += values[i];
    }
    if (is_deleted) return 0;
    int result = *sum;
    delete sum;
    return result;
}

static void references_past_a_delete() {
    int values[] = {1, 0, 1, 0};
    CHECK(sum_if_kept((int *)opaque(values), unknown(4), unknown(1)) == 0);
    CHECK(read_if_kept(*new int(1), unknown(0)) == 0);
    CHECK(read_one(*new int(1), *new int(2), unknown(1)) == 1);
    CHECK(add_if_kept(*new int(1), unknown(0), unknown(4)) == 6);
    CHECK((new Counted)->release() == 0);
}

static void containers() {
    std::map<std::string, std::vector<int>> map;
    for (int i = 0; i < 5000; i++) map[std::string(20, 'k') + std::to_string(i % 97)].push_back(-i);
    size_t total = 0;
    for (auto each = map.begin(); each != map.end(); each = map.erase(each)) {
        std::sort(each->second.begin(), each->second.end());
        total += each->second.size();
    }
    CHECK(total == 5000);
}

static void owners_and_exceptions() {
    std::weak_ptr<std::string> watcher;
    try {
        auto owner = std::make_shared<std::string>(100, 'x');
        watcher = owner;
        throw std::runtime_error(*owner);
    } catch (const std::exception &error) {
        CHECK(strlen(error.what()) == 100 && watcher.expired());
    }
}

MAIN(CASE(references_past_a_delete), CASE(containers), CASE(owners_and_exceptions))
