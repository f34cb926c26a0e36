/*
 * An image as an OCI archive with one uncompressed layer. It has Docker's manifest.json too, as
 * `docker save` writes since Docker 25, so that older releases load it.
 */
#pragma once

#include "base/json.h"

/* `image` is {"name", "config"}. `output_fd` may be a pipe; after a failure the tar has no end. */
int oci_export(int image_fd, json_object *image, int output_fd, struct error *err);
