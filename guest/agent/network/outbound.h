/*
 * The guest's way out. It has no network card: every TCP connection to an address that is not its
 * own is accepted here, and carried to the host's gateway (hutch/egress_protocol.h) under the name
 * that the DNS stub gave that address to. One that the host refuses is reset. Nothing else has a
 * route, so UDP and ping fail at once.
 *
 * This is a convenience and no barrier. It changes the caller's whole network namespace.
 */
#pragma once

#include "base/error.h"

/* Outbound connections come from these, and the stub is at the first, where containers reach it. */
#define OUTBOUND_OWN_IPV4 "198.19.0.1"
#define OUTBOUND_OWN_IPV6 "fd68:7574:6368::1"

/* `dial` returns a new blocking stream to the gateway, or -1. It is called on many threads. */
int outbound_start(int (*dial)(void), struct error *err);

/* Its steps. The first brings up loopback too. */
int outbound_add_routes(struct error *err);
int outbound_steer_to(int listener, struct error *err);
