/*
 * Copies files and trees into and out of a sandbox by the rules of `docker cp`. A destination that
 * is a folder receives the source under its own name; any other is the name of the copy. A source
 * that ends in "/." stands for a folder's contents. Unlike Docker's, missing folders are made.
 */
#pragma once

#include "client/client.h"

struct copy {
    struct client *client;
    const char *sandbox;
    const char *source;
    const char *destination;
    const char *owner; /* of what goes in; NULL for root */
    bool follow;       /* a local source that is a symbolic link */

    /* May be NULL. `total` is an estimate, or 0. */
    void (*on_progress)(uint64_t done, uint64_t total);

    uint64_t skipped; /* set to the number of devices, FIFOs and sockets */
};

int copy_in(struct copy *copy, struct error *err);

/* Nothing is written outside the destination, whatever the sandbox sends (see unpack.h). */
int copy_out(struct copy *copy, struct error *err);
