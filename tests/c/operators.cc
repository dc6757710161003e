/* C++'s new and delete, as a program that replaces none of them sees them. */
#include <dlfcn.h>
#include <sys/resource.h>

#include <map>
#include <memory>
#include <new>
#include <string>
#include <vector>

#include "testing.h"

static const std::align_val_t wide{256};

static size_t too_much() {
    return opaque_size(PTRDIFF_MAX / 2);
}

static void *checked(void *block, size_t alignment, size_t size) {
    CHECK(is_aligned(block, alignment) && malloc_usable_size(block) >= size);
    return memset(block, 0xff, size);
}

static void every_form_pairs_up() {
    Dl_info info;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "_Znwm"), &info) && strstr(info.dli_fname, "libs2alloc"));
    for (size_t size : {0, 1, 100, 256, 5000, 1 << 20}) {
        operator delete(checked(operator new(size), 16, size));
        operator delete(checked(operator new(size), 16, size), size);
        operator delete[](checked(operator new[](size), 16, size));
        operator delete[](checked(operator new[](size), 16, size), size);
        operator delete(checked(operator new(size, wide), 256, size), wide);
        operator delete(checked(operator new(size, wide), 256, size), size, wide);
        operator delete[](checked(operator new[](size, wide), 256, size), wide);
        operator delete[](checked(operator new[](size, wide), 256, size), size, wide);
        operator delete(checked(operator new(size, std::nothrow), 16, size), std::nothrow);
        operator delete(checked(operator new(size, std::nothrow), 16, size), size);
        operator delete[](checked(operator new[](size, std::nothrow), 16, size), size);
        operator delete(checked(operator new(size, wide, std::nothrow), 256, size), size, wide);
        operator delete[](checked(operator new[](size, wide, std::nothrow), 256, size), size, wide);
    }
    operator delete(nullptr);
    operator delete(nullptr, 8);
    operator delete[](nullptr, 8, wide);
}

static void containers_work() {
    std::map<std::string, std::vector<std::shared_ptr<int>>> groups;
    for (int i = 0; i < 10000; i++) {
        groups[std::string(i % 100, 'x')].push_back(std::make_shared<int>(i));
    }
    CHECK(groups.size() == 100 && *groups["x"].back() == 9901);
    delete[] new std::string[7];
}

static void *(*const throwing_forms[])() = {
    [] { return operator new(too_much()); },
    [] { return operator new[](too_much()); },
    [] { return operator new(too_much(), wide); },
    [] { return operator new[](too_much(), wide); },
};

template <typename Exception> static bool throws(void *(*form)()) {
    try {
        form();
    } catch (const Exception &) {
        return true;
    }
    return false;
}

static void failure_throws_bad_alloc() {
    for (auto form : throwing_forms) {
        CHECK(throws<std::bad_alloc>(form));
    }
    CHECK(operator new(too_much(), std::nothrow) == nullptr);
    CHECK(operator new[](too_much(), wide, std::nothrow) == nullptr);
}

static int handler_calls;

static void give_up_at_the_third_call() {
    operator delete(opaque(operator new(1)));
    if (++handler_calls == 3) {
        std::set_new_handler(nullptr);
    }
}

struct OwnError : std::bad_alloc {};

static void failure_calls_the_new_handler() {
    for (auto form : throwing_forms) {
        handler_calls = 0;
        std::set_new_handler(give_up_at_the_third_call);
        CHECK(throws<std::bad_alloc>(form) && handler_calls == 3);
        std::set_new_handler([] { throw OwnError(); });
        CHECK(throws<OwnError>(form));
    }
    CHECK(operator new(too_much(), std::nothrow) == nullptr);
}

static void *reserve;

static void new_succeeds_once_the_handler_makes_room() {
    struct rlimit limit = {GIB, GIB};
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
    reserve = operator new(600 * MIB);
    std::set_new_handler([] {
        operator delete(reserve);
        std::set_new_handler(nullptr);
    });
    CHECK(is_aligned(operator new(600 * MIB, wide), 256) && std::get_new_handler() == nullptr);
}

/* `delete_with_wrong_size FORM` */
static void delete_with_wrong_size() {
    /* Without PIE, taking their addresses makes stubs of these. */
    opaque((void *)malloc);
    opaque((void *)free);
    switch (numbers[0]) {
    case 0:
        return operator delete(opaque(operator new(512)), 8);
    case 1:
        return operator delete[](opaque(operator new[](512)), 8);
    case 2:
        return operator delete(opaque(operator new(512, wide)), 8, wide);
    default:
        return operator delete[](opaque(operator new[](512, wide)), 8, wide);
    }
}

MAIN(CASE(every_form_pairs_up), CASE(containers_work), CASE(failure_throws_bad_alloc),
     CASE(failure_calls_the_new_handler), CASE(new_succeeds_once_the_handler_makes_room),
     CASE(delete_with_wrong_size))
