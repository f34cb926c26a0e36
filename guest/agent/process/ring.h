/*
 * The tail of an endless stream of bytes, addressed by offsets in that stream. Memory is taken as
 * it is needed. A zeroed ring is empty. It has no lock of its own.
 */
#pragma once

#include "base/buffer.h"

struct ring {
    uint64_t start; /* the oldest byte that is kept */
    uint64_t end;   /* how many have ever been appended */
    uint8_t *data;  /* the byte at `offset` is at `offset % capacity` */
    size_t capacity;
};

/* Appends, and drops all before `keep_from`, which may lie in what is appended but not past it. */
void ring_append(struct ring *ring, struct bytes bytes, uint64_t keep_from);

/* Appends to `out` the bytes from `offset` up to `end`. They must all be kept. */
void ring_copy(const struct ring *ring, uint64_t offset, uint64_t end, struct buffer *out);

/* Drops everything and frees the memory. Offsets carry on. */
void ring_clear(struct ring *ring);
