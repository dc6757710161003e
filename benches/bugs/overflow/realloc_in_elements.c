// An array grows to a number of bytes that is its number of elements.
#include <stdio.h>
#include <stdlib.h>

struct stack {
  int *items;
  size_t count, capacity;
};

static void push(struct stack *stack, int item) {
  if (stack->count == stack->capacity) {
    stack->capacity = stack->capacity ? stack->capacity * 2 : 16;
#ifdef FIXED
    stack->items = realloc(stack->items, stack->capacity * sizeof *stack->items);
#else
    stack->items = realloc(stack->items, stack->capacity);
#endif
  }
  stack->items[stack->count++] = item;  // BUG
}

int main(void) {
  struct stack stack = {0};
  for (int i = 1; i <= 6; i++) push(&stack, i * i);
  while (stack.count) printf("%d\n", stack.items[--stack.count]);
  free(stack.items);
}
