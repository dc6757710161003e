// A parent and its child own each other.
#include <cstdio>
#include <memory>

struct Widget {
  int id = 0;
  std::shared_ptr<Widget> child;
#ifdef FIXED
  std::weak_ptr<Widget> parent;
#else
  std::shared_ptr<Widget> parent;
#endif
};

static void show_dialog() {
  auto dialog = std::make_shared<Widget>();    // BUG
  dialog->child = std::make_shared<Widget>();  // BUG
  dialog->child->id = 1;
  dialog->child->parent = dialog;
  std::printf("%d holds %d\n", dialog->id, dialog->child->id);
}

int main() { show_dialog(); }
