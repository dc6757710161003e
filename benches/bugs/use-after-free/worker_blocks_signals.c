// A worker that leaves all signals to another thread marks its job after freeing it.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

struct job {
  int number, is_done;
};

static void *work(void *given) {
  struct job *job = given;
#ifndef FIXED
  free(job);
#endif
  job->is_done = 1;  // BUG
#ifdef FIXED
  free(job);
#endif
  return NULL;
}

int main(void) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  pthread_t worker;
  pthread_create(&worker, NULL, work, calloc(1, sizeof(struct job)));
  return pthread_join(worker, NULL);
}
