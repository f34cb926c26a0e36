/* Runs a batch's jobs, several at a time, each in a fork that is removed afterwards. Needs fibers.
 */
#pragma once

#include "base/fiber.h"
#include "batch/attempt.h"
#include "batch/job_file.h"

struct workers {
    /* Each worker has a client like this one. Once that is cancelled, no result is reported. */
    const struct client *client;
    const char *base; /* the id of the sandbox to fork */
    struct job_file *jobs;
    const struct job_settings *settings;
    size_t width;
    uint64_t to_keep; /* how many more jobs that do not pass get a checkpoint */

    /* Borrows the result. A failure ends the run. */
    int (*on_result)(void *context, json_object *result, struct error *err);
    void (*on_note)(const char *message);
    void *context;

    size_t running; /* sandboxes */
    size_t errors_in_a_row;
    int64_t last_error_ns;     /* when the last of those was counted */
    struct fiber_lock waiting; /* for room */
    struct error failure;
};

/* Fails if it could not go on; jobs that do not pass are no failure. */
int workers_run(struct workers *workers, struct error *err);

/* How many jobs of this sandbox's size a daemon with this /v1/info has room for. */
size_t workers_fitting(json_object *info, json_object *sandbox);
