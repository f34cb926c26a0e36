/*
 * Finds the layers and the config of a container image inside an archive that has been unpacked
 * into a tree: the output of `docker save`, or an OCI image layout. Every blob is checked against
 * its digest before it is parsed or listed.
 */
#pragma once

#include "base/json.h"
#include "image/digest.h"
#include "image/limits.h"
#include "image/tree.h"

struct container_layer {
    struct spool_range blob;
    struct digest diff_id; /* not yet checked, since that takes decompression */
};

struct container {
    json_object *config; /* owned: the members of OCI's `config` that are set, of the right types */
    size_t layer_count;
    struct container_layer layers[IMAGE_MAX_LAYERS]; /* lowest first */
};

/*
 * `fd` holds the tree's data. Returns 1 for an image, and 0 for a tree that is a root filesystem
 * itself. Of several platforms it takes linux/amd64; an image without it is ERROR_INCOMPATIBLE.
 */
int container_read(struct tree *archive, int fd, struct container *container, struct error *err);
