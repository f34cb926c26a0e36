/* Byte strings: `struct bytes` borrows, `struct buffer` owns and grows. A zeroed one is empty. */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

struct bytes {
    const uint8_t *data;
    size_t size;
};

struct buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
};

#define AUTO_BUFFER AUTO(buffer_free)

struct bytes bytes_of_string(const char *text);
bool bytes_equal(struct bytes a, struct bytes b);

/* Makes room for `size` more bytes and returns it. Add what was filled to `buffer->size`. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t size);
void buffer_append(struct buffer *buffer, const void *data, size_t size);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);

/* Drops bytes from the front. */
void buffer_consume(struct buffer *buffer, size_t size);

/* Views of the content, valid until the buffer changes. The string ends with an uncounted NUL. */
struct bytes buffer_bytes(const struct buffer *buffer);
char *buffer_string(struct buffer *buffer);

void buffer_free(struct buffer *buffer);
