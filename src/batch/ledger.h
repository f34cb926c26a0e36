/* The file of --resume: the result lines of earlier runs, to which this run adds its own. */
#pragma once

#include "batch/job_file.h"

struct ledger {
    const char *path;
    FILE *file;
    bool is_stdout; /* the shell sends the results there already */
};

/* Makes the file if there is none, and locks it. Borrows `path`. */
int ledger_open(struct ledger *ledger, const char *path, struct error *err);
void ledger_close(struct ledger *ledger);

/*
 * Strikes each job that has a result off `jobs`, and calls `recall` with that. An "error" counts
 * for nothing, nor does the result of a job that has changed. A last line that a kill cut short is
 * removed; any other that is no result fails the call, and the file stays as it is.
 */
int ledger_replay(struct ledger *ledger, struct job_file *jobs,
                  void (*recall)(void *context, json_object *result), void *context,
                  struct error *err);

int ledger_append(struct ledger *ledger, struct bytes line, struct error *err);
