// A job is freed while its thread still has to store the result. The barrier fixes the order.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

struct job {
  int input;
  long result;
};

static pthread_barrier_t step;

static void *work(void *argument) {
  struct job *job = argument;
  long square = (long)job->input * job->input;
  pthread_barrier_wait(&step);
  pthread_barrier_wait(&step);
  job->result = square;  // BUG
  return NULL;
}

int main(void) {
  struct job *job = calloc(1, sizeof *job);
  job->input = 12;
  pthread_t worker;
  pthread_barrier_init(&step, NULL, 2);
  pthread_create(&worker, NULL, work, job);
  pthread_barrier_wait(&step);
  puts("cancelled");
#ifndef FIXED
  free(job);
#endif
  pthread_barrier_wait(&step);
  pthread_join(worker, NULL);
#ifdef FIXED
  free(job);
#endif
}
