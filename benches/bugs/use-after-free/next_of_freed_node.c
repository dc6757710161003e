// A loop that frees a list reads each link after freeing its node.
#include <stdio.h>
#include <stdlib.h>

struct node {
  int value;
  struct node *next;
};

static void free_list(struct node *node) {
  while (node) {
#ifdef FIXED
    struct node *next = node->next;
    free(node);
    node = next;
#else
    free(node);
    node = node->next;  // BUG
#endif
  }
}

int main(void) {
  struct node *head = NULL;
  for (int i = 0; i < 5; i++) {
    struct node *node = malloc(sizeof *node);
    *node = (struct node){i, head};
    head = node;
  }
  for (struct node *node = head; node; node = node->next) printf("%d\n", node->value);
  free_list(head);
}
