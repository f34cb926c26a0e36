/* Accepts a service's connections, each into a fiber, and no more at once than it can afford. */
#pragma once

#include "daemon/api/connection.h"

struct listener {
    struct service service;
    int fd;
    bool retired; /* it accepts no more */
    size_t max_connections;

    struct fiber_group served;
    struct fiber_group refused;
};

/* Returns when the socket is shut down. Connections that it accepted may still be open then. */
void listener_run(struct listener *listener);
