/*
 * A Dockerfile as Buildah is given it. The builder has neither the store nor a registry's login, so
 * the images that it needs must be known beforehand, and the plan names each by the id that it has
 * there. The plan has only the stages that the target needs. It also spells in older ways what
 * Debian 12's Buildah does not know: here-documents and COPY --link. And since that Buildah takes a
 * RUN from its cache whatever has changed in the files that it mounts, an ARG before such a RUN
 * holds a fingerprint of them.
 */
#pragma once

#include "base/json.h"
#include "dockerfile/dockerfile.h"

/* The name of the additional build context that must hold the plan's `files`. */
#define PLAN_FILES_CONTEXT "hutch-heredocs"

/* Returns what the plan is to call the image with this reference, for the plan to free. */
typedef char *plan_image_namer(void *context, const char *reference, struct error *err);

/*
 * Returns one word, for the plan to free, that changes with `text` and with the files at `path` in
 * the context. `path` may be NULL.
 */
typedef char *plan_fingerprinter(void *context, const char *text, const char *path,
                                 struct error *err);

struct plan_request {
    json_object *args;     /* an object of strings, or NULL */
    const char *target;    /* NULL for the last stage */
    const char *variables; /* if set, "NAME=VALUE ..." for every RUN, and not for the image */
    plan_image_namer *name_image;
    plan_fingerprinter *fingerprint; /* NULL leaves those ARGs out */
    void *context;
};

struct plan {
    struct buffer text;
    json_object *files; /* content by relative path */

    /*
     * For each stage of `text`, an array of its steps: {"line", "text"} as the user wrote them, or
     * null for one that was added.
     */
    json_object *stages;
};

#define AUTO_PLAN AUTO(plan_free)

/* `plan` starts zeroed. All that can be found wrong is found before any image is named. */
int plan_make(struct plan *plan, struct bytes content, const struct plan_request *request,
              struct error *err);
void plan_free(struct plan *plan);
