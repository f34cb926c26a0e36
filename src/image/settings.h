/* How an image wants to be run: the `config` member of its config (image-spec, config.md). */
#pragma once

#include "base/json.h"

/*
 * Returns a new object with the members that the specification defines, less those that Docker
 * writes as null or "" to mean unset. One of the wrong type is ERROR_INVALID. `config` may be NULL.
 */
json_object *settings_extract(json_object *config, struct error *err);
