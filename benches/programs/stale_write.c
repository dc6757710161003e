// Trials of the stale-write experiment, each in a process of its own.
// Usage: stale_write fork|exec TRIALS ROUNDS same|fresh CASE SIZE FIELD SPRAY CHURN
//
// Prints a line for each trial: `hit`, `stopped` or `neither`, and the round in which it ended.
// The parent never allocates, so a forked trial starts from an unused heap.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "bench.h"

enum { MAX_ROUNDS = 100000, MAX_SPRAY = 4096, TIMEOUT_SECONDS = 120 };
enum { NEITHER = 0, HIT = 10 };  // a trial's exit status
enum { PROGRESS_FD = 100 };
enum { FIELD_VALUE = 0x11111111, STALE_VALUE = 0x41414141 };

static struct {
  long rounds, size, field, spray, churn;
  bool fresh, full, drain, zeros;
} plan;

// Stale pointers stay in memory in plain form, as in a real program, for a sweep to find.
static char *volatile stale[MAX_ROUNDS];
static char *victims[MAX_SPRAY];

// The round that the trial has reached, shared with the parent.
static volatile long *progress;

static volatile uint32_t *field_of(char *object) { return (uint32_t *)(object + plan.field); }

static void make_stale(long index) {
  stale[index] = must_malloc(plan.size);
  free(stale[index]);
}

// Pushes `churn` bytes through the allocator's quarantine for this size.
static void churn(void) {
  for (long bytes = 0; bytes < plan.churn; bytes += plan.size) free(must_malloc(plan.size));
}

static bool round_hits(char *pointer) {
  for (long i = 0; i < plan.spray; i++) {
    victims[i] = must_malloc(plan.size);
    *field_of(victims[i]) = FIELD_VALUE;
  }
  *field_of(pointer) = plan.zeros ? 0 : STALE_VALUE;
  for (long i = 0; i < plan.spray; i++) {
    if (*field_of(victims[i]) != FIELD_VALUE) return true;
  }
  for (long i = 0; i < plan.spray; i++) free(victims[i]);
  return false;
}

static _Noreturn void trial(void) {
  alarm(TIMEOUT_SECONDS);
  if (plan.full) churn();
  // To drain, all the pointers are gathered first, so that one drain serves every round.
  long gathered = plan.fresh && plan.drain ? plan.rounds : 1;
  for (long i = 0; i < gathered; i++) make_stale(i);
  if (plan.drain) churn();

  for (long round = 0; round < plan.rounds; round++) {
    *progress = round + 1;
    if (plan.fresh && round >= gathered) make_stale(round);
    if (round_hits(stale[plan.fresh ? round : 0])) _exit(HIT);
  }
  _exit(NEITHER);
}

static const char *outcome(int status) {
  if (WIFEXITED(status) && WEXITSTATUS(status) == HIT) return "hit";
  if (WIFEXITED(status) && WEXITSTATUS(status) == NEITHER) return "neither";
  if (*progress == 0) broken("a trial ended before its first stale write");
  switch (WIFSIGNALED(status) ? WTERMSIG(status) : 0) {
    case SIGABRT:
    case SIGBUS:
    case SIGILL:
    case SIGSEGV:
    case SIGTRAP:
      return "stopped";
    default:
      broken("a trial timed out, ran out of memory or was killed");
  }
}

static void run_trial(bool exec, char **argv) {
  *progress = 0;
  pid_t child = fork();
  if (child == 0) {
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    if (!exec) trial();
    argv[1] = "trial";
    execv(argv[0], argv);
    _exit(BROKEN);
  }
  int status;
  if (child < 0 || waitpid(child, &status, 0) < 0) broken("cannot start a trial");
  char line[64];
  int length = snprintf(line, sizeof line, "%s %ld\n", outcome(status), *progress);
  if (write(STDOUT_FILENO, line, length) != length) broken("cannot print");
}

int main(int argc, char **argv) {
  if (argc != 10) broken("wrong number of arguments");
  plan.rounds = atol(argv[3]);
  plan.fresh = strcmp(argv[4], "fresh") == 0;
  plan.full = strcmp(argv[5], "full") == 0;
  plan.drain = strcmp(argv[5], "drain") == 0;
  plan.zeros = strcmp(argv[5], "zeros") == 0;
  plan.size = atol(argv[6]);
  plan.field = atol(argv[7]);
  plan.spray = atol(argv[8]);
  plan.churn = atol(argv[9]);
  if (plan.rounds > MAX_ROUNDS || plan.spray > MAX_SPRAY) broken("too many rounds or objects");
  if (plan.field < 0 || plan.field % 4 || plan.field + 4 > plan.size) {
    broken("the field must be aligned and lie within the object");
  }
  forbid_core_dumps();

  bool is_trial = strcmp(argv[1], "trial") == 0;
  if (!is_trial) {
    dup2(memfd_create("progress", 0), PROGRESS_FD);
    if (ftruncate(PROGRESS_FD, sizeof *progress)) broken("cannot make shared memory");
  }
  progress = mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED, PROGRESS_FD, 0);
  if (progress == MAP_FAILED) broken("cannot map shared memory");
  if (is_trial) trial();

  for (long left = atol(argv[2]); left > 0; left--) run_trial(strcmp(argv[1], "exec") == 0, argv);
}
