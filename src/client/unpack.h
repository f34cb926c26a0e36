/*
 * Unpacks a tar that came out of a sandbox, and so is hostile, in constant memory.
 *
 * Every name is walked one component at a time from the destination's descriptor, and no symbolic
 * link is ever followed, whether the tar made it or it was there before. No existing file is
 * opened: a new one is renamed over it, so a hard link to a file elsewhere carries no write out
 * either. Only folders, regular files and links are made. They belong to the caller, its umask
 * applies, and the set-id and sticky bits are dropped.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct unpack {
    int folder_fd;

    /* The one top-level name that the tar may hold. NULL for a folder's contents, with any names.
     */
    const char *name;
    const char *new_name; /* what that is called in the folder */

    /* Gives the next piece of the tar, or an empty one at its end. */
    int (*read)(void *context, struct bytes *piece, struct error *err);
    void *context;

    /* Kept up to date during the call. */
    uint64_t expected_bytes; /* known only if the tar is of one file */
    uint64_t skipped;        /* devices, FIFOs and sockets */
};

/* A tar that tries to leave the folder, or holds another name, fails with ERROR_INVALID. */
int unpack_tar(struct unpack *unpack, struct error *err);
