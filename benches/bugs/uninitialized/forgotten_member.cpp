// A constructor leaves out a member.
#include <cstdio>

struct Connection {
#ifdef FIXED
  explicit Connection(int port) : port(port), retries(3), is_secure(false) {}
#else
  explicit Connection(int port) : port(port), retries(3) {}
#endif
  int port;
  int retries;
  bool is_secure;
};

int main() {
  auto *connection = new Connection(8080);
  if (connection->is_secure) std::puts("starting TLS");  // BUG
  std::printf("port %d\n", connection->port);
  delete connection;
}
