// A function returns a view of its own string.
#include <cctype>
#include <cstdio>
#include <string>
#include <string_view>

#ifdef FIXED
using Text = std::string;
#else
using Text = std::string_view;
#endif

static Text header_name(std::string line) {
  for (char &letter : line) letter = std::tolower(static_cast<unsigned char>(letter));
  return Text(line.data(), line.find(':'));
}

int main() {
  Text name = header_name("Content-Type: text/html; charset=utf-8");
  bool is_known = name == "content-type";  // BUG
  std::puts(is_known ? "known" : "unknown");
}
