// `new char(n)` makes one character, not n.
#include <cstdio>
#include <cstring>

class Label {
 public:
  explicit Label(const char *text) {
    size_t size = std::strlen(text) + 1;
#ifdef FIXED
    text_ = new char[size];
#else
    text_ = new char(size);
#endif
    std::memcpy(text_, text, size);  // BUG
  }
  Label(const Label &) = delete;
  ~Label() { delete[] text_; }
  const char *text() const { return text_; }

 private:
  char *text_;
};

int main() {
  Label label("Save as...");
  std::puts(label.text());
}
