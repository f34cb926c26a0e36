/*
 * The sandbox that every job of a batch is a fork of. It is hibernated once it is set up, so a fork
 * saves nothing, and all start from the same instant. It belongs to a lease, as its forks then do.
 */
#pragma once

#include "batch/attempt.h"

struct base {
    struct client *client;
    json_object *sandbox; /* as it was created, with the set-up's network */
    const struct job_settings *settings;
    const char *command; /* the set-up's; this and `code` may be NULL */
    const char *code;
    const char *warm_up;      /* code like a job's, to be rehearsed last; may be NULL */
    int64_t timeout_ms;       /* for each of those; 0 for none */
    bool needs_python;        /* for the jobs */
    json_object *job_network; /* a whole policy */
    void (*on_output)(struct bytes text);
};

/* Runs the set-up, gives the sandbox the jobs' network in place of its own, and hibernates it. */
int base_prepare(const struct base *base, struct error *err);
