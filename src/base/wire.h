/*
 * The one binary encoding, for messages between processes and for stored machine state.
 *
 * A record is a run of fields. A field is a 16-bit tag, a 32-bit size, and that many bytes, all
 * little-endian. A value is raw bytes, a 64-bit number, a string with its NUL, or another record.
 * A tag may repeat, and readers pass over tags that they do not know, which is how formats grow.
 * A message, or frame, is a single field whose tag is its type.
 *
 * Readers copy nothing and trust nothing: what is malformed reads as absent.
 */
#pragma once

#include "base/buffer.h"

enum {
    WIRE_HEADER_SIZE = 6
};

struct wire_field {
    uint16_t tag;
    struct bytes value;
};

void wire_put(struct buffer *record, uint16_t tag, const void *data, size_t size);
void wire_put_u64(struct buffer *record, uint16_t tag, uint64_t value);

/* NULL adds nothing. */
void wire_put_string(struct buffer *record, uint16_t tag, const char *text);

/* All that is added between these two calls becomes the value of one field. */
size_t wire_begin(struct buffer *record, uint16_t tag);
void wire_end(struct buffer *record, size_t begun);

void wire_encode_header(uint8_t header[WIRE_HEADER_SIZE], uint16_t tag, uint32_t size);
void wire_decode_header(const uint8_t header[WIRE_HEADER_SIZE], uint16_t *tag, uint32_t *size);

/* Takes the first field off `rest`. False at the end, or at a field that is cut short. */
bool wire_next(struct bytes *rest, struct wire_field *field);

/* Whether the record is made of whole fields. */
bool wire_is_valid(struct bytes record);

/* The first field with this tag. If absent: false, empty, `fallback` and NULL. */
bool wire_find(struct bytes record, uint16_t tag, struct bytes *value);
struct bytes wire_bytes(struct bytes record, uint16_t tag);
uint64_t wire_u64(struct bytes record, uint16_t tag, uint64_t fallback);
const char *wire_string(struct bytes record, uint16_t tag);

/* Copies a field that has exactly this size. */
bool wire_copy(struct bytes record, uint16_t tag, void *out, size_t size);

/* A value as a string, or NULL if it is not one. */
const char *wire_as_string(struct bytes value);
