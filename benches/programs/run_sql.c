// Runs an SQL script on a database in memory, and prints its rows. SQLite's source on crates.io has no shell.
#include <stdio.h>
#include <stdlib.h>

#include "sqlite3.h"

static int print_row(void *unused, int count, char **values, char **names) {
  (void)unused, (void)names;
  for (int i = 0; i < count; i++) printf("%s%c", values[i] ? values[i] : "", i + 1 < count ? '|' : '\n');
  return 0;
}

int main(int argc, char **argv) {
  if (argc != 2) return fputs("usage: run_sql SCRIPT\n", stderr), 2;
  char *script = NULL;
  size_t room = 0;
  FILE *file = fopen(argv[1], "r");
  if (!file || getdelim(&script, &room, '\0', file) < 0) return perror(argv[1]), 1;
  fclose(file);

  sqlite3 *database;
  int failed = sqlite3_open(":memory:", &database) || sqlite3_exec(database, script, print_row, NULL, NULL);
  if (failed) fprintf(stderr, "%s\n", sqlite3_errmsg(database));
  sqlite3_close(database);
  free(script);
  return failed;
}
