// `c_str()` outlives the temporary string that it came from.
#include <cstdio>
#include <string>

static std::string log_path(const std::string &service) { return "/var/log/" + service + ".log"; }

int main() {
#ifdef FIXED
  std::string kept = log_path("scheduler");
  const char *path = kept.c_str();
#else
  const char *path = log_path("scheduler").c_str();
#endif
  std::printf("logging to %s from now on\n", path);  // BUG
}
