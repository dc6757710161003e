// A callback captures `this`, and runs after the object has gone.
#include <cstdio>
#include <functional>

struct Download {
  long received = 0;
  long total = 4096;

  std::function<void()> progress_report() const {
#ifdef FIXED
    return [*this] {
#else
    return [this] {
#endif
      std::printf("%ld of %ld bytes\n", received, total);  // BUG
    };
  }
};

int main() {
  auto *download = new Download;
  download->received = 1024;
  std::function<void()> on_idle = download->progress_report();
  delete download;
  on_idle();
}
