// The result of a search that failed is used.
#include <algorithm>
#include <cstdio>
#include <vector>

struct Product {
  int code;
  int stock;
  double price;
};

static double price_of(const std::vector<Product> &products, int code) {
  auto matches = [code](const Product &product) { return product.code == code; };
  auto found = std::find_if(products.begin(), products.end(), matches);
#ifdef FIXED
  if (found == products.end()) return 0;
#endif
  return found->price;  // BUG
}

int main() {
  std::vector<Product> products = {{101, 4, 9.99}, {102, 0, 24.5}, {205, 17, 3.25}};
  std::printf("%.2f\n", price_of(products, 101) + price_of(products, 204));
}
