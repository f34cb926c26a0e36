/* Bytes that come in pieces, so that decoders can be stacked on a request's body or on a file. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct e2b_source {
    /* The piece is valid until the next call. It is empty at the end. */
    int (*next)(struct e2b_source *source, struct bytes *piece, struct error *err);
};
