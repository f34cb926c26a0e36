/* Pulling images. An image belongs to whoever pulled it, so a private one is served to no other. */
#pragma once

#include "daemon/registry/session.h"

enum pull_policy {
    PULL_MISSING,
    PULL_ALWAYS,
    PULL_NEVER
};

/* In that order, and then NULL. */
extern const char *const pull_policy_names[];

struct image_pull {
    const char *reference;
    const char *name; /* to keep it under; NULL for the reference */
    int policy;       /* an enum pull_policy, for image_obtain() */
    json_object *auth;
    struct registry_watch watch;
};

/* Returns the view (images.h). Nothing is fetched if the name already has the registry's image. */
json_object *image_pull(struct daemon *daemon, const struct caller *caller,
                        const struct image_pull *pull, struct error *err);

/* Pulls if the policy says so, for image_find() to follow. A NULL reference is the default image.
 */
int image_obtain(struct daemon *daemon, const struct caller *caller, const struct image_pull *pull,
                 struct error *err);
