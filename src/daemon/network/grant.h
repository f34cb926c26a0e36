/*
 * What a sandbox is granted, as the API shows it and its row keeps it: {"allow", "deny",
 * "secrets"}. A rule may be "@NAME", one of the operator's groups. Groups and secrets are looked up
 * whenever a grant is put to use, so it follows their changes. A NULL grant, like a missing list,
 * is empty.
 */
#pragma once

#include "config/network.h"
#include "daemon/network/secrets.h"

enum {
    GRANT_MAX_SECRETS = 16,
    GRANT_MAX_SIZE = 256 * KIB, /* as JSON */
};

/* What gives a grant's names their meaning. */
struct grant_scope {
    const struct network_config *config;
    const struct secrets *secrets;
    owner_id owner;
    bool by_operator;             /* the owner is root or the daemon's own user */
    struct egress_policy ceiling; /* the owner's; borrowed */
};

/* Checks one that a user asks for, and rewrites its rules in their normal form. */
int grant_check(json_object *grant, const struct grant_scope *scope, struct error *err);

/* With all three lists. */
json_object *grant_describe(json_object *grant);

/*
 * Fills a zeroed policy, under the operator's ceiling. What has gone since the check allows
 * nothing. If that is a group that may have limited the rest, the call fails and leaves the policy
 * empty.
 */
int grant_compile(json_object *grant, const struct grant_scope *scope, struct egress_policy *policy,
                  struct error *err);

/* The name of its `index`th secret, or NULL past the last. */
const char *grant_secret(json_object *grant, size_t index);

/* Whether a gateway with this compiled grant may have to read a connection's TLS. */
bool grant_reads_tls(json_object *grant, const struct egress_policy *policy);
