// An exception passes the `delete[]`.
#include <cstdio>

struct BadDigit {};

static int digit(char letter) {
  if (letter < '0' || letter > '9') throw BadDigit();
  return letter - '0';
}

static int check_digit(const char *number, int length) {
  int *digits = new int[length];  // BUG
#ifdef FIXED
  struct Owner {
    int *array;
    ~Owner() { delete[] array; }
  } owner{digits};
#endif
  for (int i = 0; i < length; i++) digits[i] = digit(number[i]);
  int sum = 0;
  for (int i = 0; i < length; i++) sum += digits[i] * (i % 2 ? 3 : 1);
#ifndef FIXED
  delete[] digits;
#endif
  return (10 - sum % 10) % 10;
}

int main() {
  try {
    std::printf("%d\n", check_digit("9780306-0615", 12));
  } catch (const BadDigit &) {
    std::puts("not a number");
  }
}
