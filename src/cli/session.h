/*
 * Makes a guest's process look like a local one: its output, input, signals and terminal are joined
 * to ours until it exits. Its fibers may outlast it, so a run of the program has at most one.
 */
#pragma once

#include "client/client.h"

struct session {
    struct client *client;
    const char *sandbox;
    bool sends_input;
    bool has_terminal;
    bool is_attached; /* it was running before, and goes on if we leave with Ctrl-P Ctrl-Q */
    int64_t process;  /* of an attached session */
};

/*
 * Relays a stream of exec or of a process's output, and sets the status to exit with. A signal that
 * makes us give up is no failure: the status is then 128 plus its number.
 */
int session_relay(const struct session *session, struct exchange *stream, int *status,
                  struct error *err);

/* Prints the data of a "stdout" or "stderr" event in base64, or a note for a "gap". */
int session_print_output(json_object *event, struct error *err);

/* Names the hosts that an exec or a cell was denied, and the flags that would allow them. */
void session_explain_denials(json_object *outcome);

/* The status for a finished exec or process. What cut it short is explained on standard error. */
int session_explain_exit(json_object *outcome);
