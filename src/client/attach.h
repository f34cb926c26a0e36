/* Reaching a daemon from a server that nobody watches, which must never start an emulated one. */
#pragma once

#include "client/client.h"
#include "client/location.h"

/*
 * Returns the daemon's /v1/info. If the one to use is the user's own and is not running, it is
 * started, on KVM only. The caller warns if the "isolation" is "emulated". Needs fibers.
 */
json_object *attach_daemon(struct client *client, const struct location *location,
                           struct error *err);
