/* One job of a batch, as a line of the job file describes it (docs/ci.md). */
#pragma once

#include "base/json.h"

enum {
    JOB_DEFAULT_TIMEOUT = -1,
    JOB_DIGEST_SIZE = 17,
};

/* All but `line` and `id` is borrowed from those. */
struct job {
    json_object *line;
    json_object *id;              /* a string or an integer */
    const char *name;             /* the id as text */
    char digest[JOB_DIGEST_SIZE]; /* tells whether a result is of this very job */

    /* Exactly one of these three is set. */
    const char *command;
    json_object *argv;
    const char *code;

    json_object *files;
    struct bytes input;
    json_object *env;
    const char *cwd;
    int64_t timeout_ms; /* 0 for none */
    json_object *collect;
};

#define AUTO_JOB AUTO(job_free)

/* Fills a zeroed job. Call job_free() even after a failure. */
int job_parse(struct job *job, struct bytes line, struct error *err);
void job_free(struct job *job);

/* What a collected path is called on the host: its last component. The caller frees it. */
char *job_collected_name(const char *path);
