// A thread reads data that its starter has since destroyed. The semaphore fixes the order.
#include <semaphore.h>

#include <cstdio>
#include <thread>
#include <vector>

static sem_t go;

static std::thread start_sum() {
  std::vector<int> samples(1000, 3);
#ifdef FIXED
  return std::thread([data = samples, count = samples.size()] {
#else
  return std::thread([data = samples.data(), count = samples.size()] {
#endif
    sem_wait(&go);
    long sum = 0;
    for (size_t i = 0; i < count; i++) sum += data[i];  // BUG
    std::printf("%ld\n", sum);
  });
}

int main() {
  sem_init(&go, 0, 0);
  std::thread worker = start_sum();
  sem_post(&go);
  worker.join();
}
