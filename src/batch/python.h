/*
 * Python jobs. Each is a cell in the context that the set-up warmed, and behaves as a script would:
 * it has input and variables of its own, and ends with an exit code. These return a cell's code,
 * which the caller frees.
 */
#pragma once

#include "batch/job.h"

/* Comes before any job. `env` and `cwd`, which may be NULL, reach a context that runs already. */
char *python_opening(json_object *env, const char *cwd);

/* Ends the set-up: removes the variables in the array `unset`, and adds those of `env` it lacks. */
char *python_closing(json_object *unset, json_object *env);

/* `cwd` may be NULL. */
char *python_job(const struct job *job, const char *cwd);

/* Adds "exit_code" and "signal" to the last event of a job's cell. */
void python_add_exit(json_object *done);
