/*
 * A sandbox's network, for the rest of the daemon. Its policy is a setting like any other
 * (grant.h), so forks inherit it, and no checkpoint holds it.
 */
#pragma once

#include "daemon/network/gateway.h"

/* Puts a changed policy into force. The caller holds the sandbox's lock. */
void network_apply(struct sandbox *sandbox);

/* Puts a secret that was set or removed into force, in all sandboxes that name it. */
void network_apply_secret(struct daemon *daemon, owner_id owner, const char *name);

/*
 * Gives a running guest the authorities that its policy needs it to trust, unless it has them. The
 * caller holds the sandbox's lock.
 */
void network_prepare_guest(struct sandbox *sandbox);

/* Whether there are any. A guest may still trust those of an earlier policy. */
bool network_needs_trust(const struct sandbox *sandbox);

/*
 * As network_prepare_guest(), for a scratch copy, or NULL, which has no network itself. Its agent
 * then knows that the certificates in its files are no change of the user's.
 */
void network_prepare_copy(struct sandbox *copy, const struct sandbox *original);

/* Adds to a request for the agent a variable for each secret, which holds a placeholder. */
void network_put_env(struct buffer *request, const struct sandbox *sandbox);
