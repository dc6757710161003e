// A message's length is filled in through a pointer from before the buffer grew.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct buffer {
  unsigned char *bytes;
  size_t used, capacity;
};

static unsigned char *append(struct buffer *buffer, const void *bytes, size_t size) {
  if (buffer->used + size > buffer->capacity) {
    buffer->capacity = 2 * (buffer->used + size);
    buffer->bytes = realloc(buffer->bytes, buffer->capacity);
  }
  buffer->used += size;
  return memcpy(buffer->bytes + buffer->used - size, bytes, size);
}

int main(void) {
  const char *body = "The meeting on Thursday has moved to the large room on the second floor.";
  struct buffer buffer = {malloc(32), 0, 32};
  unsigned char *header = append(&buffer, "M\0", 2);
  append(&buffer, body, strlen(body));
#ifdef FIXED
  header = buffer.bytes;
#endif
  header[1] = strlen(body);  // BUG
  fwrite(buffer.bytes, 1, buffer.used, stdout);
  free(buffer.bytes);
}
