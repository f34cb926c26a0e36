/*
 * Runs skopeo behind a tunnel. It is given the caller's login and the broker's certificate
 * authorities in memory, and finds neither the logins nor the client keys of the daemon's user.
 */
#pragma once

#include "broker/registry/errand.h"

enum {
    SKOPEO_PATIENCE_MS = 5 * 60 * 1000 /* with a registry that says nothing */
};

/* For the options that take them. */
#define SKOPEO_LOGINS "/proc/self/fd/3"
#define SKOPEO_NO_FOLDER "/proc/self/none"

struct skopeo {
    struct tunnel *tunnel;
    int pidfd;
    struct stream output; /* its stdout and stderr */
};

#define NO_SKOPEO ((struct skopeo){.pidfd = -1, .output = STREAM_CLOSED})
#define AUTO_SKOPEO AUTO(skopeo_end)

/* The errand's tunnel has been prepared. `arguments` ends with NULL. `input` may be -1. */
int skopeo_start(struct skopeo *skopeo, struct registry_errand *errand,
                 const char *const *arguments, int input, struct error *err);

/* Buffers its output to the end. If it failed, so does this, with its reason. */
int skopeo_wait(struct skopeo *skopeo, struct error *err);

/* Turns what skopeo said of a failure into an error with a fitting code. Returns -1. */
int skopeo_explain(const struct skopeo *skopeo, const char *message, struct error *err);

/* Kills it, and stops its tunnel. */
void skopeo_end(struct skopeo *skopeo);
