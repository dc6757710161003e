// Runs a command, then prints its seconds and peak KiB as the last line of stderr.
// Usage: measure TIMEOUT [NAME=VALUE...] COMMAND...
//
// A child's peak RSS starts from its parent's, so the parent has to be this small.
#include <sys/wait.h>

#include "bench.h"

int main(int argc, char **argv) {
  if (argc < 3) broken("usage: measure TIMEOUT [NAME=VALUE...] COMMAND...");
  char **command = argv + 2;
  while (command[1] && strchr(*command, '=')) putenv(*command++);

  double start = seconds_now();
  pid_t child = fork();
  if (child == 0) {
    alarm(atoi(argv[1]));
    execvp(command[0], command);
    perror(command[0]);
    _exit(BROKEN);
  }
  int status;
  struct rusage usage;
  if (child < 0 || wait4(child, &status, 0, &usage) < 0) broken("cannot run the command");
  fprintf(stderr, "\n%.9f %ld\n", seconds_now() - start, usage.ru_maxrss);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
