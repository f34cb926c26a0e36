/* Connections to a guest's TCP ports. They go through its agent, so the guest needs no network. */
#pragma once

#include "daemon/workspace/workspace.h"

/* `guest` starts zeroed, and the caller closes it. */
int port_connect(const struct workspace *workspace, uint16_t port, struct guest *guest,
                 struct error *err);
