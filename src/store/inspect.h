/* Looking the whole store over. Both return the API's reply. */
#pragma once

#include "store/store.h"

/*
 * Reads every manifest, layer and image again: {"ok", "checked": {"checkpoints", "layers",
 * "images"}, "problems": [{"kind", "id", "message", "checkpoints": [ID], "sandboxes": [ID]}]}.
 * What is found damaged is refused until it is found whole again.
 */
json_object *store_verify(struct store *store, struct error *err);

/*
 * What uses the space, after pending collection: {"total_bytes", "free_bytes", "layer_bytes",
 * "image_bytes", "catalog_bytes", "machine_bytes", "items": [{"kind": "checkpoint", "sandbox",
 * "template", "pool" or "image", "id", "name", "own_bytes", "shared_bytes"}]}. Removing an item
 * frees its own bytes. Checkpoints that records hold are listed under the record's kind. A
 * sandbox's name is "name" in its details. The total is the sum of the four kinds of bytes.
 */
json_object *store_usage(struct store *store, struct error *err);
