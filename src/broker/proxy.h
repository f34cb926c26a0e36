/* Tunnels through the operator's HTTP proxy. */
#pragma once

#include "config/network.h"

/* Returns a socket whose next byte is the host's first. `host` is a name or a bare address. */
int proxy_connect(const struct network_config *config, const char *host, uint16_t port,
                  int64_t deadline, struct error *err);
