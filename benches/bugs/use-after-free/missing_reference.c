// A cache keeps an object without taking a reference, and is asked for it much later.
#include <stdio.h>
#include <stdlib.h>

struct session {
  int references;
  int user;
  char token[64];
};

static struct session *last_admin;

static void release(struct session *session) {
  if (--session->references == 0) free(session);
}

static void serve(int user) {
  struct session *session = calloc(1, sizeof *session);
  session->references = 1;
  session->user = user;
  snprintf(session->token, sizeof session->token, "token-%d", user);
  if (user == 7) {
    last_admin = session;
#ifdef FIXED
    session->references++;
#endif
  }
  puts(session->token);
  release(session);
}

int main(void) {
  for (int user = 1; user <= 500; user++) serve(user);
  printf("the last administrator was %d\n", last_admin->user);  // BUG
#ifdef FIXED
  release(last_admin);
#endif
}
