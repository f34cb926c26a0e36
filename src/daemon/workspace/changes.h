/* How a sandbox's files differ from its image, as its agent tells it. */
#pragma once

#include "daemon/workspace/workspace.h"

/* The records are file records, and empty where there is no such file. */
struct change {
    const char *path;
    struct bytes original;
    struct bytes current;
};

/* A zeroed one is empty. */
struct changes {
    struct change *items; /* in the order of their paths, and none twice */
    size_t count;
    bool truncated;
    struct buffer storage;
};

/* `root` is absolute and plain: no ".", ".." or doubled slash. All paths are at or below it. */
int changes_read(const struct workspace *workspace, const char *root, struct changes *changes,
                 struct error *err);
void changes_free(struct changes *changes);

/* What follows "root/" in `path`; "" for the root itself, and NULL for a path that is elsewhere. */
const char *changes_relative_path(const char *root, const char *path);
