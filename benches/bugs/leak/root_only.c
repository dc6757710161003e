// Only the root of a tree is freed. Its children are lost, and theirs with them.
#include <stdio.h>
#include <stdlib.h>

struct tree {
  int key;
  struct tree *left, *right;
};

static struct tree *insert(struct tree *tree, int key) {
  if (!tree) {
    tree = calloc(1, sizeof *tree);  // BUG
    tree->key = key;
  } else if (key < tree->key) {
    tree->left = insert(tree->left, key);
  } else {
    tree->right = insert(tree->right, key);
  }
  return tree;
}

static void destroy(struct tree *tree) {
  if (!tree) return;
#ifdef FIXED
  destroy(tree->left);
  destroy(tree->right);
#endif
  free(tree);
}

int main(void) {
  struct tree *tree = NULL;
  for (int i = 1; i <= 20; i++) tree = insert(tree, i * 13 % 23);
  printf("the root is %d\n", tree->key);
  destroy(tree);
}
