/* The API's HTTP server: a fiber for each connection, and a table of routes. */
#pragma once

#include "daemon/api/call.h"

/* Accepts connections in the background. While `daemon->stopping`, requests are refused. */
void server_start(struct daemon *daemon, int listener_fd);

/* Accepts no more connections, so that they wait in the socket for the next daemon. */
void server_leave_clients_waiting(void);

/* Each table ends with an entry that has no method. */
extern const struct route info_routes[];
extern const struct route metrics_routes[];
extern const struct route sandbox_routes[];
extern const struct route checkpoint_routes[];
extern const struct route image_routes[];
extern const struct route pool_routes[];
extern const struct route owner_routes[];
extern const struct route lease_routes[];
extern const struct route event_routes[];
extern const struct route process_routes[];
extern const struct route file_routes[];
extern const struct route code_routes[];
extern const struct route port_routes[];
extern const struct route network_routes[];
extern const struct route diff_routes[];
extern const struct route build_routes[];
