/*
 * Waiting out a daemon that has no room just now, or is being restarted:
 *
 *     while (!(reply = client_call(client, err, ...)) && patience_wait(&patience, client, err))
 */
#pragma once

#include "client/client.h"

/* Zeroed for each request, but for the first two. */
struct patience {
    const size_t *running;               /* room will come while this is not 0; may be NULL */
    void (*on_wait)(const char *reason); /* told once, if nothing is running; may be NULL */
    int64_t since_ms;
    bool told;
};

/* Whether to try again, after a pause. A cancelled client waits for nothing. */
bool patience_wait(struct patience *patience, const struct client *client, const struct error *why);
