// A struct gets the size of a pointer to it.
#include <stdio.h>
#include <stdlib.h>

struct account {
  long id;
  double balance;
  const char *owner;
};

static struct account *open_account(long id, const char *owner) {
#ifdef FIXED
  struct account *account = malloc(sizeof *account);
#else
  struct account *account = malloc(sizeof account);
#endif
  account->id = id;
  account->balance = 0;    // BUG
  account->owner = owner;  // BUG
  return account;
}

int main(void) {
  struct account *account = open_account(1042, "Ada");
  printf("%ld: %s has %.2f\n", account->id, account->owner, account->balance);
  free(account);
}
