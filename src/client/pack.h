/* Writes a local file or tree as a tar, in constant memory. Links below it are not followed. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum pack_choice {
    PACK_TAKE,
    PACK_ONLY_ENTER, /* what is below it is asked about */
    PACK_LEAVE,
};

struct pack_extra {
    const char *name;
    struct bytes content;
};

struct pack {
    const char *path;
    const char *name; /* of `path` in the tar; "." for a folder's contents */
    bool follow;      /* `path` itself, if it is a link */

    /* If set, it is asked about each path below `path`, and is given it relative to that. */
    enum pack_choice (*choose)(void *context, const char *path);
    const struct pack_extra *extras; /* if set, files to add, up to one without a name */

    int (*write)(void *context, struct bytes piece, struct error *err);
    void *context;
    uint64_t skipped; /* counts devices, FIFOs and sockets */
};

int pack_tar(struct pack *pack, struct error *err);

/* About how long the tar will be. */
uint64_t pack_estimate(const struct pack *pack);
