// Each worker forgets its label.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static void *work(void *number) {
  char *label = malloc(100);  // BUG
  snprintf(label, 100, "job %ld", (long)number);
  puts(label);
#ifdef FIXED
  free(label);
#endif
  return NULL;
}

int main(void) {
  pthread_t workers[4];
  for (long i = 0; i < 4; i++) pthread_create(&workers[i], NULL, work, (void *)i);
  for (int i = 0; i < 4; i++) pthread_join(workers[i], NULL);
}
