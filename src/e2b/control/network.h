/*
 * Giving a sandbox E2B's network settings. Each header that a rule adds becomes a secret of the
 * daemon's, which is removed when no sandbox names it any more.
 */
#pragma once

#include "e2b/call.h"

/*
 * Sets "network" in `request`, a create or a change, and notes the settings in `record`. `settings`
 * is E2B's object, or NULL for its default. `internet` is allow_internet_access, or NULL.
 */
int e2b_network_put(struct client *client, json_object *request, json_object *record,
                    json_object *settings, json_object *internet, struct error *err);

/*
 * After the daemon has refused such a request with `err`. If the ceiling leaves nothing of the open
 * network, this takes it out of the request and returns true: an open network is only a default.
 */
bool e2b_network_narrow(json_object *request, const struct error *err);

/* Removes those of our secrets that a request or a view names, unless a sandbox still has them. */
void e2b_network_release(struct client *client, json_object *holder);

/* A fiber that does so for the sandboxes that expire, or that are removed by other means. */
void e2b_network_tidy(void *server);
