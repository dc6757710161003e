// A listener is deleted while it is still subscribed.
#include <cstdio>
#include <vector>

struct Listener {
  virtual ~Listener() = default;
  virtual void resized(int width) = 0;
};

struct StatusBar : Listener {
  int columns = 0;
  void resized(int width) override { columns = width / 8; }
};

static void notify(const std::vector<Listener *> &listeners, int width) {
  for (Listener *listener : listeners) {
    listener->resized(width);  // BUG
  }
}

int main() {
  auto *bar = new StatusBar;
  std::vector<Listener *> listeners = {bar};
  notify(listeners, 800);
  std::printf("%d columns\n", bar->columns);
#ifdef FIXED
  listeners.pop_back();
#endif
  delete bar;
  notify(listeners, 1024);
}
