/* A program that the broker runs to its end, and talks to from a fiber. */
#pragma once

#include "base/stream.h"

struct child {
    pid_t pid; /* 0 if there is none */
    int pidfd;
    struct stream input; /* its stdin; close it to end that */
    struct stream output;
    struct stream errors;
};

#define AUTO_CHILD AUTO(child_end)

/*
 * `argv[0]` is a path. The program starts in "/", in a session of its own, with only these three
 * descriptors and this environment. Both lists end with NULL.
 */
int child_start(struct child *child, const char *const *argv, const char *const *environment,
                struct error *err);

/* Gives the status as waitpid() would. Past the deadline it is ERROR_TIMEOUT. */
int child_wait(struct child *child, int64_t deadline, int *status, struct error *err);

/* Kills it and its process group, and closes its streams. Takes a zeroed child. */
void child_end(struct child *child);
