// The rest of an array is shifted down by memcpy.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void remove_first(int *queue, size_t count) {
#ifdef FIXED
  memmove(queue, queue + 1, (count - 1) * sizeof *queue);
#else
  memcpy(queue, queue + 1, (count - 1) * sizeof *queue);  // BUG
#endif
}

int main(void) {
  int *queue = calloc(40, sizeof *queue);
  remove_first(queue, 40);
  printf("%d is next\n", queue[0]);
  free(queue);
}
