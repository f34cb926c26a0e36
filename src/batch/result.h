/* A job's result: a JSON object, which is printed as it is (docs/ci.md). */
#pragma once

#include "batch/job.h"

enum job_status {
    JOB_PASSED,
    JOB_FAILED,
    JOB_TIMED_OUT,
    JOB_OOM_KILLED,
    JOB_CRASHED,
    JOB_ERROR,
    JOB_STATUS_COUNT,
};

extern const char *const job_status_names[JOB_STATUS_COUNT];

/* With every member, as for a job that has not run. */
json_object *result_new(const struct job *job);

/* Takes exec's fields from `outcome`, and sets the status by them. */
void result_set_outcome(json_object *result, json_object *outcome);

/* Records why a request for the job failed. The status says whose fault that was. */
void result_set_failure(json_object *result, const struct error *why);

/* JOB_STATUS_COUNT if it has none that is known. */
enum job_status result_status(json_object *result);

/* The id as text. */
const char *result_name(json_object *result);

/* Appends why it did not pass, such as "exit code 1". */
void result_explain(json_object *result, struct buffer *out);
