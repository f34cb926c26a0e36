/*
 * A batch's jobs. The file is copied and checked whole before any job is handed out, so it may be a
 * pipe, or change during the run. Only one line is in memory at a time.
 */
#pragma once

#include "batch/roster.h"

struct job_file {
    /* The caller's part. The jobs are dealt out in turn, and this run takes those of `shard`. */
    uint64_t shard; /* from 0 */
    uint64_t shard_count;
    void (*on_bad_line)(void *context, uint64_t number, const char *problem);
    void *context;

    uint64_t count;      /* of this shard's jobs */
    uint64_t code_count; /* of those, the ones in Python */

    struct roster roster;
    FILE *copy;
    char *line;
    size_t line_capacity;
    uint64_t line_number;
};

/* Fails if any line is bad, or if there is no job. Call job_file_close() even then. */
int job_file_load(struct job_file *file, int fd, struct error *err);
void job_file_close(struct job_file *file);

/*
 * Takes a job off those that are to run, unless its `digest`, which may be NULL, shows that it has
 * changed. Returns 1 if it did, and 0 if no such job was pending.
 */
int job_file_strike(struct job_file *file, const char *id, const char *digest, struct error *err);

/* Fills a zeroed job with the next that is to run. Returns 1, or 0 when there are no more. */
int job_file_next(struct job_file *file, struct job *job, struct error *err);
