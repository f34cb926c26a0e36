/*
 * The Model Context Protocol: JSON-RPC, one message a line. It speaks both the revisions that begin
 * with "initialize" and those in which each request names its own. Needs fibers.
 */
#pragma once

#include "mcp/tools.h"

struct mcp_server {
    struct boxes *boxes;
    struct tool_settings settings;
    const char *instructions;
    bool has_network;

    /* Sends one whole line. One fiber calls it at a time. */
    int (*send)(struct bytes line, struct error *err);

    struct buffer line; /* so far */
    bool overlong;
    LIST_HEAD(, mcp_request) requests; /* the calls in flight */
    struct fiber_group calls;
    struct fiber_lock sending;
    struct error failure; /* of `send` */
};

/* Takes any part of the input. Calls of tools go on in fibers of their own. */
void mcp_feed(struct mcp_server *server, struct bytes input);

/*
 * After the last input: waits for the calls in flight, and frees what the server holds. They are
 * cancelled once `cancel_fd`, which may be -1, is readable. Fails if an answer could not be sent.
 */
int mcp_finish(struct mcp_server *server, int cancel_fd, struct error *err);
