// An object is deleted through a base class that has no virtual destructor.
#include <cstdio>

struct Filter {
#ifdef FIXED
  virtual ~Filter() = default;
#endif
  virtual double apply(double sample) = 0;
};

struct Smoother : Filter {
  double previous = 0;
  double weight = 0.25;
  double apply(double sample) override { return previous += weight * (sample - previous); }
};

int main() {
  Filter *filter = new Smoother;
  for (int i = 0; i < 4; i++) std::printf("%g\n", filter->apply(i));
  delete filter;  // BUG
}
