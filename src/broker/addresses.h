/* Finding a host's addresses, and connecting to one. These calls wait as base/wait.h does. */
#pragma once

#include "config/network.h"

enum {
    ADDRESSES_MAX = 16
};

/* In the order in which they are tried. */
struct addresses {
    struct egress_address items[ADDRESSES_MAX];
    size_t count;
};

/*
 * Asks for exactly this name, under no search domain, and finds at least one address. The families
 * take turns in the result. A host that is an address causes no query.
 */
int addresses_resolve(struct addresses *found, const struct network_config *config,
                      const struct egress_host *host, int64_t deadline, struct error *err);

/* Whether a connection to it would end on this host. If that cannot be told, it would. */
bool addresses_is_own(const struct egress_address *address);

/*
 * Returns a socket to whichever answers first, and sets `*chosen`. One that is slow gets a head
 * start and no more (RFC 8305).
 */
int addresses_connect(const struct addresses *addresses, uint16_t port, int64_t deadline,
                      struct egress_address *chosen, struct error *err);
