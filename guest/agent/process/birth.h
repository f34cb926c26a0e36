/*
 * Turning a launch into a process. The child borrows the agent's memory and stack until execve(),
 * as with vfork(), so no page table is copied, and it is born in its cgroup.
 */
#pragma once

#include "agent/process/launch.h"

enum {
    BIRTH_CANNOT_RUN = 126, /* exit codes, as a shell's */
    BIRTH_NOT_FOUND = 127,
};

/* The descriptors of a process that is yet to start. Unused ones are -1. */
struct birth {
    int cwd_fd;
    int theirs[3]; /* its stdin, stdout and stderr; a terminal is the first alone */
    int ours[3];   /* the other ends, non-blocking, for the caller to take */
};

#define AUTO_BIRTH AUTO(birth_close)
#define BIRTH_CLOSED ((struct birth){-1, {-1, -1, -1}, {-1, -1, -1}})

int birth_prepare(struct birth *birth, const struct launch *launch, struct error *err);

/*
 * Returns once the child has called execve() or has exited, which may take long, so hold no lock.
 * The kernel sets `*pid` before the child runs. `cgroup_fd` may be -1.
 */
int birth_give(const struct birth *birth, const struct launch *launch, int cgroup_fd, pid_t *pid,
               struct error *err);

void birth_close(struct birth *birth);
