// A field holds either a copy or a literal, and is always freed.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct options {
  char *output;
};

static void parse(struct options *options, int argc, char **argv) {
#ifdef FIXED
  options->output = strdup(argc > 1 ? argv[1] : "report.txt");
#else
  options->output = argc > 1 ? strdup(argv[1]) : "report.txt";
#endif
}

int main(int argc, char **argv) {
  struct options options;
  parse(&options, argc, argv);
  printf("writing %s\n", options.output);
  free(options.output);  // BUG
}
