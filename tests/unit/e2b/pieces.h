/* A source that gives some bytes in pieces of a chosen size, and reading any source to its end. */
#pragma once

#include "e2b/wire/source.h"

struct pieces {
    struct e2b_source source;
    struct bytes rest;
    size_t step;
};

static inline int pieces_next(struct e2b_source *source, struct bytes *piece, struct error *err)
{
    struct pieces *pieces = CONTAINER_OF(source, struct pieces, source);

    (void)err;
    *piece = (struct bytes){pieces->rest.data, MIN(pieces->rest.size, pieces->step)};
    if (piece->size > 0)
        pieces->rest = (struct bytes){piece->data + piece->size, pieces->rest.size - piece->size};
    return 0;
}

static inline struct pieces pieces_of(struct bytes whole, size_t step)
{
    return (struct pieces){{pieces_next}, whole, step};
}

static inline int pieces_gather(struct e2b_source *source, struct buffer *out, struct error *err)
{
    for (struct bytes piece; source->next(source, &piece, err) == 0;) {
        if (piece.size == 0)
            return 0;
        buffer_append(out, piece.data, piece.size);
    }
    return -1;
}
