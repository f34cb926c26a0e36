/*
 * What all sandboxes share of the network: the broker, the secrets, and the certificate
 * authorities. All but the secrets are fetched or made on first use. Call these from fibers.
 */
#pragma once

#include "broker/broker.h"
#include "config/config.h"
#include "daemon/network/grant.h"
#include "egress/authority.h"

struct outside {
    const struct config *config;
    struct secrets secrets;

    struct fiber_lock loading;
    struct egress_authority *authority;
    struct cas cas;
    bool has_cas;
};

void outside_open(struct outside *outside, const struct config *config);

/* broker_dial(), wherever the broker is. */
int outside_dial(const struct outside *outside, struct dial *dial, struct error *err);

/* broker_judge() and broker_audit(), likewise. */
int outside_judge(const struct outside *outside, struct bytes question, struct error *err);
int outside_audit(const struct outside *outside, struct bytes lines, struct error *err);

/* An account_finder for inside the emulated host. It needs no fiber. */
int outside_find_account(const char *text, owner_id *owner, struct error *err);

/* Returns a socket for one pull or push (broker/registry/protocol.h). */
int outside_reach_registry(const struct outside *outside, struct error *err);

/* The first lasts until the next wait, and the second as long as the daemon. */
const struct cas *outside_cas(struct outside *outside, struct error *err);
const struct egress_authority *outside_authority(struct outside *outside, struct error *err);

struct grant_scope outside_scope(const struct outside *outside, owner_id owner);
