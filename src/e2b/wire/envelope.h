/*
 * The streams of the Connect protocol, with JSON. Each message is a byte of flags, its size in four
 * big-endian bytes, and an object. The last of a reply has E2B_ENVELOPE_END, and holds any error.
 */
#pragma once

#include "base/json.h"
#include "e2b/wire/source.h"

enum {
    E2B_ENVELOPE_END = 2,
    E2B_MAX_MESSAGE = 32 * MIB, /* of any JSON from a client */
};

/* Start with `{.input = ...}`. */
struct e2b_envelopes {
    struct e2b_source *input;
    struct bytes rest; /* of its last piece */
};

/* Sets `*message` to the next one, or to NULL at the end. */
int e2b_envelope_read(struct e2b_envelopes *envelopes, json_object **message, struct error *err);

void e2b_envelope_append(struct buffer *out, uint8_t flags, json_object *message);
