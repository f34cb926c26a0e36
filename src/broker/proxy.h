/* Tunnels through the operator's HTTP proxy. */
#pragma once

#include "base/stream.h"
#include "config/network.h"

/* Returns a socket whose next byte is the host's first. `host` is a name or a bare address. */
int proxy_connect(const struct network_config *config, const char *host, uint16_t port,
                  int64_t deadline, struct error *err);

/* The last step of that: reads the answer to CONNECT and no more, and fails unless it is a yes. */
int proxy_read_answer(struct stream *stream, struct error *err);
