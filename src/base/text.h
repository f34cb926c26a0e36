/* Turning bytes that nobody vouches for into text, and small conversions. */
#pragma once

#include "base/buffer.h"

/* Appends `input` as valid UTF-8, with U+FFFD for each byte that is not. */
void text_append_utf8(struct buffer *out, struct bytes input);
bool text_is_utf8(struct bytes input);

/* How many bytes at the end begin a character that more input could complete: 0 to 3. */
size_t text_unfinished_utf8(struct bytes input);

/* Appends `input` with escapes such as \n and \x1b, so that it is one line and drives no terminal.
 */
void text_append_printable(struct buffer *out, struct bytes input);

void text_append_base64(struct buffer *out, struct bytes input);
bool text_decode_base64(struct buffer *out, struct bytes input);

/* Writes 2 * input.size digits and a NUL. */
void text_hex(char *out, struct bytes input);

/* Accepts decimal digits only. */
bool text_parse_u64(const char *text, uint64_t *value);

bool text_starts_with(const char *text, const char *prefix);

/* Copies as much as fits into an array; NULL copies as "". */
#define TEXT_COPY(array, text) text_copy(array, sizeof(array), text)
void text_copy(char *out, size_t size, const char *text);
