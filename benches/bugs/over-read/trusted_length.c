// A reply copies as many bytes as the request claims to hold.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void echo(const unsigned char *packet, size_t size) {
  if (size < 2) return;
  size_t length = packet[0] << 8 | packet[1];
#ifdef FIXED
  if (length > size - 2) return;
#endif
  char *reply = malloc(length);
  memcpy(reply, packet + 2, length);  // BUG
  fwrite(reply, 1, length, stdout);
  free(reply);
}

int main(void) {
  const char received[] = "\x01\x00" "are you there?";
  unsigned char *packet = malloc(sizeof received);
  memcpy(packet, received, sizeof received);
  echo(packet, sizeof received);
  free(packet);
}
