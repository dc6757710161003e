// Leaks nothing, but makes libc, libstdc++ and the loader keep blocks of their own.
#include <dlfcn.h>
#include <pwd.h>
#include <unistd.h>

#include <clocale>
#include <cstdlib>
#include <ctime>
#include <future>
#include <iostream>
#include <stdexcept>
#include <string>
#include <thread>

static thread_local std::string own(100, 'x');

int main(int, char **argv) {
    std::setlocale(LC_ALL, "C.UTF-8");
    setenv("TIDY", "yes", 1);
    std::time_t now = std::time(nullptr);
    std::localtime(&now);
    getpwuid(getuid());
    try {
        throw std::runtime_error(own);
    } catch (const std::exception &) {
    }
    if (dlopen("no such library", RTLD_NOW) || !dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL)) {
        return 1;
    }
    for (int i = 0; i < 4; i++) {
        std::thread([] { own += "y"; }).join();
    }
    // This thread still runs at exit, and only its stack points to its block.
    static std::promise<void> ready;
    std::thread([] {
        char *volatile held = new char[50];
        ready.set_value();
        while (held) {
            pause();
        }
    }).detach();
    ready.get_future().wait();
    std::cout << "done" << std::endl;
}
