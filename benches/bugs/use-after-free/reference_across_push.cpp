// A reference to an element is kept while its vector grows.
#include <cstdio>
#include <vector>

struct Node {
  int parent;
  int children;
};

static void add_child(std::vector<Node> &tree, int index) {
#ifdef FIXED
  tree.push_back({index, 0});
  Node &parent = tree[index];
#else
  Node &parent = tree[index];
  tree.push_back({index, 0});
#endif
  parent.children++;  // BUG
}

int main() {
  std::vector<Node> tree = {{-1, 0}};
  for (int i = 0; i < 3; i++) add_child(tree, 0);
  std::printf("the root has %d children\n", tree[0].children);
}
