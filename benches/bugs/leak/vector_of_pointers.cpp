// Clearing a vector of raw pointers deletes nothing.
#include <cstdio>
#include <vector>

struct Particle {
  explicit Particle(float speed) : speed(speed), trail(16) {}
  float speed;
  std::vector<float> trail;
};

int main() {
  std::vector<Particle *> particles;
  for (int frame = 0; frame < 3; frame++) {
    for (int i = 0; i < 50; i++) particles.push_back(new Particle(i * 0.5f));  // BUG
    std::printf("%zu particles, up to %g\n", particles.size(), particles.back()->speed);
#ifdef FIXED
    for (Particle *particle : particles) delete particle;
#endif
    particles.clear();
  }
}
