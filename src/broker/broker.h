/*
 * The broker: all that touches the outside on a sandbox's behalf. It believes nothing that a
 * gateway has decided. It judges the host again under the operator's ceiling, looks it up only if
 * it is allowed, judges each address, and connects to just such an address.
 *
 * It runs in hutchd's fibers, on the real host. link.h reaches it from an emulated one.
 */
#pragma once

#include "base/owner.h"
#include "config/network.h"

enum {
    BROKER_DIAL_TIMEOUT_MS = 30 * 1000,
    BROKER_MAX_CAS = 4 * MIB,
};

struct dial {
    struct bytes policy; /* from egress_policy_encode(); any ceiling in it is replaced */
    struct egress_target target;
    bool by_operator; /* the sandbox is root's or the daemon's own user's */
    owner_id owner;
    struct egress_policy ceiling; /* that owner's, borrowed from the broker's own config */

    /* The outcome. There is no address if a proxy looked the name up. */
    bool has_address;
    struct egress_address address;
    enum egress_origin origin;
    char rule[256]; /* that denied it, or "" */
};

/* Returns a connected, non-blocking socket. What may not be reached is ERROR_DENIED. */
int broker_dial(const struct network_config *config, struct dial *dial, struct error *err);

/* The certificates that vouch for servers, in PEM. */
struct cas {
    struct buffer system;
    struct buffer extra; /* the operator's */
};

int broker_read_cas(const struct network_config *config, struct cas *cas, struct error *err);
void broker_free_cas(struct cas *cas);
