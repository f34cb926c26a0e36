/* Starting a build from a local folder. */
#pragma once

#include "client/client.h"

struct build_upload {
    const char *name;
    const char *folder;     /* the context */
    const char *dockerfile; /* anywhere; NULL for the folder's own, and "-" for standard input */
    json_object *options;   /* as the API takes them; "dockerfile" is added */
    void (*on_progress)(uint64_t sent_bytes); /* may be NULL */
};

/*
 * Checks the Dockerfile, and sends it with all of the folder that is not ignored, and with the
 * user's logins for the images that have to be pulled. Returns the stream of events.
 */
struct exchange *build_begin(struct client *client, const struct build_upload *upload,
                             struct error *err);
