/* Starting a command, which exec and background processes do in the same way. */
#pragma once

#include "daemon/workspace/records.h"
#include "daemon/workspace/workspace.h"

struct command {
    const char *shell_line; /* or else `argv` */
    json_object *argv;
    struct guest_context context;
    int64_t timeout_ms; /* 0 for none */

    struct bytes input; /* if not empty, the whole of its stdin */
    bool open_stdin;
    uint32_t rows; /* with `columns`, gives it a terminal */
    uint32_t columns;
    uint32_t log_limit; /* 0 for the agent's choice */
};

/*
 * Opens `guest`, sends AGENT_PROCESS_START with the fields in `request` added, expects
 * `answer_type` with a process record, and logs the command. A client that leaves meanwhile is
 * noticed only afterwards, when the process can be named.
 */
int command_start(struct guest *guest, const struct workspace *workspace,
                  const struct command *command, struct buffer *request,
                  enum agent_message answer_type, struct bytes *record, struct error *err);

void command_log_exit(struct sandbox *sandbox, int64_t process, const struct process_end *end);
