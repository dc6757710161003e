// A setter drops the old value without freeing it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct window {
  char *title;
};

static void set_title(struct window *window, const char *title) {
#ifdef FIXED
  free(window->title);
#endif
  window->title = strdup(title);  // BUG
}

int main(void) {
  struct window window = {0};
  set_title(&window, "Untitled");
  puts(window.title);
  set_title(&window, "notes.txt - Editor");
  puts(window.title);
  free(window.title);
}
