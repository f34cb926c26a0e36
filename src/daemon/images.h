/*
 * The images that sandboxes start from, and the kernel that runs them.
 * An image is described by JSON: {"name", "digest", "config"}, where the config is OCI's.
 */
#pragma once

#include "daemon/daemon.h"

#define DEFAULT_IMAGE "default"

/* Reads the descriptions of the kernel and image that ship with this daemon. */
int shipped_load(struct shipped *shipped, const char *share_dir, struct error *err);

/* `config` may be NULL. */
json_object *image_describe(const char *name, const char *digest, json_object *config);

/* NULL names the default image. */
json_object *image_find(struct daemon *daemon, const char *name, struct error *err);
