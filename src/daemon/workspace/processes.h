/*
 * Background processes. They and their logs live in the agent, so they carry on in a fork and
 * across a restart of the daemon. What returns a json_object returns it as the API shows it.
 */
#pragma once

#include "daemon/workspace/command.h"
#include "daemon/workspace/output.h"

#define PROCESS_WAIT_FOREVER INT64_C(-1)

json_object *process_start(const struct workspace *workspace, const struct command *command,
                           struct error *err);
json_object *process_list(const struct workspace *workspace, struct error *err);

/* Returns the process when it has exited or the time is up. 0 does not wait. */
json_object *process_wait(const struct workspace *workspace, int64_t process, int64_t timeout_ms,
                          struct error *err);

/* Reads its logs from `output->next` on; with `follow`, until it exits. Returns the process. */
json_object *process_read(const struct workspace *workspace, int64_t process, bool follow,
                          struct output *output, struct error *err);

/* Forwards `input` as it arrives, and then closes the process's stdin if asked to. */
int process_write(const struct workspace *workspace, int64_t process, struct data_source *input,
                  bool close, struct error *err);

int process_signal(const struct workspace *workspace, int64_t process, int signal, bool tree,
                   struct error *err);
int process_resize(const struct workspace *workspace, int64_t process, uint32_t rows,
                   uint32_t columns, struct error *err);

/* The daemon's own kill, which no client's leaving cuts short. */
int process_kill_tree(struct sandbox *sandbox, int64_t process, struct error *err);
