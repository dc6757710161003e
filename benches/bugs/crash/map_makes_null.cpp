// A map's `operator[]` makes a null pointer for a key that it lacks.
#include <cstdio>
#include <map>

struct Player {
  int id;
  int score;
};

static void award(std::map<int, Player *> &players, int id) {
#ifdef FIXED
  if (!players.count(id)) return;
#endif
  players[id]->score += 10;  // BUG
}

int main() {
  auto *player = new Player{1, 0};
  std::map<int, Player *> players = {{1, player}};
  award(players, 1);
  award(players, 2);
  std::printf("%d points\n", player->score);
  delete player;
}
