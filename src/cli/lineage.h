/*
 * Draws how checkpoints and sandboxes descend from one another. A sandbox hangs below the last
 * checkpoint in its past, or below the sandbox that it was forked from if none came between.
 * A run of checkpoints without branches is not indented, since it may be hundreds long.
 */
#pragma once

#include "base/json.h"

/* Both are arrays of the API's objects. With a `focus`, an id, only the tree that holds it. */
void lineage_draw(json_object *checkpoints, json_object *sandboxes, const char *focus,
                  struct buffer *out);
