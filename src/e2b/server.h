/*
 * The server of E2B's protocol, which is a client of the daemon. docs/e2b.md says what it does.
 *
 * One port stands for E2B's control API (control/), for envd and the code interpreter in each
 * sandbox (envd/), and for the proxy in front of sandboxes' ports (ports.c). Sandboxes and
 * templates are kept by the daemon alone. Only builds, watchers and past metrics are held here.
 */
#pragma once

#include "base/error.h"

struct e2b_server {
    const char *socket_path; /* the daemon's */
    const char *key;
    uint16_t port; /* 0 takes any that is free */
    int listener_fd;
};

/* On 127.0.0.1. Sets `port` and `listener_fd`. */
int e2b_server_listen(struct e2b_server *server, struct error *err);

/* Each of these needs a fiber. The first never returns, and the second takes over `fd`. */
void e2b_server_accept(void *server);
void e2b_server_converse(const struct e2b_server *server, int fd);
