// An array of numbers is released by `delete`.
#include <cstdio>

static long fibonacci(int n) {
  long *table = new long[n + 1]{0, 1};
  for (int i = 2; i <= n; i++) table[i] = table[i - 1] + table[i - 2];
  long result = table[n];
#ifdef FIXED
  delete[] table;
#else
  delete table;  // BUG
#endif
  return result;
}

int main() { std::printf("%ld\n", fibonacci(40)); }
