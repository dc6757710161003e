// A raw pointer from a `unique_ptr` is kept while its owner is given a new object.
#include <cstdio>
#include <memory>

struct Config {
  int port = 80;
  int workers = 4;
  bool verbose = false;
};

static void reload(std::unique_ptr<Config> &config) { config = std::make_unique<Config>(); }

int main() {
  auto config = std::make_unique<Config>();
  Config *current = config.get();
  reload(config);
#ifdef FIXED
  current = config.get();
#endif
  current->verbose = true;  // BUG
  std::printf("port %d, verbose %d\n", config->port, config->verbose);
}
