// A closing bracket too many looks at the top of an empty stack.
#include <cstdio>
#include <vector>

static bool is_balanced(const char *text) {
  std::vector<char> expected;
  for (; *text; text++) {
    if (*text == '(') expected.push_back(')');
    if (*text == '[') expected.push_back(']');
    if (*text != ')' && *text != ']') continue;
#ifdef FIXED
    if (expected.empty()) return false;
#endif
    if (expected.back() != *text) return false;  // BUG
    expected.pop_back();
  }
  return expected.empty();
}

int main() { std::puts(is_balanced("f(a[i], g(b)))") ? "balanced" : "unbalanced"); }
