/* Starting a program in a jail. The program finishes the job itself, before it reads any input. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

struct jail_request {
    const char *program;
    const char *const *argv; /* ends with NULL */
    const int *fds;          /* become 3, 4 and so on; 0 and 1 are /dev/null */
    size_t fd_count;
    int stderr_fd;      /* -1 for /dev/null */
    bool namespaces;    /* false leaves only seccomp and the loss of capabilities */
    const char *cgroup; /* the folder of the cgroup to start it in; NULL for the caller's */
};

/*
 * Returns a pidfd. The child has a session of its own and an empty environment, and outlives the
 * caller. Safe in a threaded program, and its cost does not grow with the caller's memory. Where
 * user namespaces are blocked, the error gives the remedy.
 */
int jail_spawn(const struct jail_request *request, pid_t *pid, struct error *err);
