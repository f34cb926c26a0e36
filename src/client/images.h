/* Requests that reach a registry. Each carries the user's login for it, and reports progress. */
#pragma once

#include "client/client.h"

/* `total` is 0 while it is not known. Wherever one is taken, it may be NULL. */
typedef void progress_fn(uint64_t done, uint64_t total);

/* Sets a request's "reference", and its "auth" if the user has a login for that. */
int images_address(json_object *request, const char *reference, struct error *err);

/* Reads the stream of a pull or a push, which it closes, and returns its last event. Takes NULL. */
json_object *images_follow(struct exchange *stream, progress_fn *on_progress, struct error *err);

/* Returns the image. `name` may be NULL. */
json_object *images_pull(struct client *client, const char *reference, const char *name,
                         progress_fn *on_progress, struct error *err);

/* Pulls an image that the daemon lacks, or with `always` any but the default. Takes NULL for that.
 */
int images_ensure(struct client *client, const char *reference, bool always,
                  progress_fn *on_progress, struct error *err);
