// A record is read into a buffer that was sized for its header.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(void) {
  size_t header = 64, record = header + 32;
#ifdef FIXED
  char *buffer = malloc(record);
#else
  char *buffer = malloc(header);
#endif
  int file = open("/dev/zero", O_RDONLY);
  printf("%zd bytes\n", read(file, buffer, record));  // BUG
  close(file);
  free(buffer);
}
