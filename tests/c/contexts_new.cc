// Whose memory goes to whom, through each form of `new`. The number is a block size.
#include <new>

#include "ledger.h"

static constexpr std::align_val_t WIDE{64};

TWIN_SITES(single, operator new(size))
TWIN_SITES(array, operator new[](size))
TWIN_SITES(wide, operator new(size, WIDE))
TWIN_SITES(wide_array, operator new[](size, WIDE))
TWIN_SITES(quiet, operator new(size, std::nothrow))

static void forms(void) {
    static const struct {
        site twins[2];
        void (*destroy)(void *);
    } forms[] = {
        {{TWINS(single)}, [](void *block) { operator delete(block); }},
        {{TWINS(array)}, [](void *block) { operator delete[](block); }},
        {{TWINS(wide)}, [](void *block) { operator delete(block, WIDE); }},
        {{TWINS(wide_array)}, [](void *block) { operator delete[](block, WIDE); }},
        {{TWINS(quiet)}, [](void *block) { operator delete(block); }},
    };
    size_t size = numbers[0], rounds = 200;
    for (size_t round = 0; round < rounds; round++) {
        size_t owner = 0;
        for (const auto &form : forms) {
            for (size_t depth = 0; depth < 2; depth++) {
                // The nothrow forms are the C++ library's, so their callers differ only by depth.
                bool is_wrapped = form.twins[0] == quiet_one;
                for (size_t twin = 0; twin < (is_wrapped ? 1 : 2); twin++) {
                    form.destroy(note(at_depth(depth, form.twins[twin], size), size, owner++));
                }
            }
        }
        sweep_now_and_then(round, rounds);
    }
    close_ledger();
}

MAIN(CASE(forms))
