/* Building an image from a Dockerfile, with Buildah in a sandbox. */
#pragma once

#include "daemon/build/builder.h"
#include "daemon/build/transcript.h"
#include "daemon/registry/pull.h"

struct build_request {
    struct builder_request builder;
    struct data_source context; /* a tar */
    const char *dockerfile;     /* its path in that; NULL for the usual names */
    const char *target;
    json_object *args;   /* an object of strings, or NULL */
    json_object *labels; /* the same */
    bool no_cache;
    int64_t timeout_ms; /* for the steps; 0 for none */

    int pull;            /* an enum pull_policy */
    json_object *logins; /* a pull's "auth", by registry or by whole reference; or NULL */

    /* Is told nothing before the whole context has been read. */
    build_listener *listen;
    void *listener;
};

/* Returns the "done" event, once the image has its name and the builder is gone. */
json_object *build_image(struct daemon *daemon, const struct build_request *request,
                         struct error *err);
