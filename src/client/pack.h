/* Writes a local file or tree as a tar, in constant memory. Links below it are not followed. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct pack {
    const char *path;
    const char *name; /* of `path` in the tar; "." for a folder's contents */
    bool follow;      /* `path` itself, if it is a link */
    int (*write)(void *context, struct bytes piece, struct error *err);
    void *context;
    uint64_t skipped; /* counts devices, FIFOs and sockets */
};

int pack_tar(struct pack *pack, struct error *err);

/* About how long the tar will be. */
uint64_t pack_estimate(const struct pack *pack);
