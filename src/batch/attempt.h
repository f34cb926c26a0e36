/* Running one job in a sandbox that is there for it. The set-up's own steps run as jobs too. */
#pragma once

#include "batch/result.h"
#include "client/client.h"

/* What all of a batch's jobs have in common. */
struct job_settings {
    const char *workdir; /* absolute; NULL for the image's */
    const char *user;    /* NULL for the image's */
    int64_t timeout_ms;  /* for a job that gives none; 0 for no limit */
    double timeout_scale;
    uint32_t max_output;    /* of each stream */
    const char *out_folder; /* for what is collected */
    uint64_t max_collected; /* bytes, from one job */
};

struct attempt {
    struct client *client;
    const char *sandbox;
    const struct job *job;
    const struct job_settings *settings;

    bool is_rehearsal; /* of code: later forks map ahead the memory that it touches */

    /* If set, it takes all of the output as that comes, and the result holds none. */
    void (*on_output)(struct bytes text);
};

/* Fills in a result from result_new(), whatever happens. */
void attempt_run(const struct attempt *attempt, json_object *result);

/* A path of the job's as the API takes it. The caller frees it. */
char *attempt_path(const struct attempt *attempt, const char *path);
