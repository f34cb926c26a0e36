/* Accepts the daemon's connections, a thread for each, and hands their requests to handlers. */
#pragma once

#include "agent/exchange.h"

enum dispatch_flags {
    DISPATCH_TAKES_DATA = 1 << 0, /* a run of data follows, so a failure ends the connection */
    DISPATCH_AS_USER = 1 << 1,    /* files are opened with the rights of the request's USER */
};

struct dispatch_route {
    exchange_handler *handler;
    enum agent_message type;
    unsigned flags;
};

/*
 * Serves `listener` for ever, on threads that share the caller's namespaces. `extra` lists more
 * routes, up to one with no handler. That is how those that change the machine get in.
 */
int dispatch_start(int listener, const struct dispatch_route *extra, struct error *err);

/* Serves one blocking socket on this thread until it ends, and closes it. No extra routes. */
void dispatch_connection(int fd);
