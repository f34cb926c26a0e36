/* A .dockerignore file: which paths of a build's context are left out. */
#pragma once

#include "base/json.h"

enum {
    IGNORE_MAX_SIZE = 1 * MIB
};

/* In the order in which they are tried, after the Dockerfile's own name with the first appended. */
#define IGNORE_FILE_NAMES ".dockerignore", ".containerignore"

/* Returns an array of the patterns, each a clean relative path that "!" may precede. */
json_object *ignore_parse(struct bytes content, struct error *err);

/* `path` is relative and clean. The last pattern that matches it, or a folder above it, decides. */
bool ignore_excludes(json_object *patterns, const char *path);

/* Whether an exception might bring back something below this folder. */
bool ignore_may_include_below(json_object *patterns, const char *folder);
