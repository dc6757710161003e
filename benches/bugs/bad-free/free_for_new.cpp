// An object from `new` goes to a queue in the style of C, which frees it.
#include <cstdio>
#include <cstdlib>

struct Event {
  int type;
  int x, y;
};

static void dispatch(Event *event) {
  std::printf("event %d at %d, %d\n", event->type, event->x, event->y);
#ifdef FIXED
  delete event;
#else
  std::free(event);  // BUG
#endif
}

int main() { dispatch(new Event{1, 320, 200}); }
