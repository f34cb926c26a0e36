/* Running a command to its end, in one request to the agent. */
#pragma once

#include "daemon/workspace/command.h"
#include "daemon/workspace/output.h"

struct exec {
    struct command command;
    bool rollback_on_failure;
    bool keep_running; /* when the client leaves */
    struct output *output;

    /* If set, it is given the process's record before any output. */
    int (*started)(struct exec *exec, struct bytes record, struct error *err);

    /* The outcome. */
    int64_t process;
    struct process_end end;
    bool rolled_back;
};

/*
 * A command that fails is no error. If the client leaves, the command and all that it started are
 * killed. With `rollback_on_failure`, anything but exit code 0 in time puts the sandbox back.
 */
int exec_run(const struct workspace *workspace, struct exec *exec, struct error *err);
