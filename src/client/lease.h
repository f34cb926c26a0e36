/*
 * A lease ties sandboxes to this process: the daemon removes those that were created with its id
 * once its connection closes, however that comes about. It needs fibers, since one of its own takes
 * the lease up again when the daemon restarts.
 */
#pragma once

#include "base/fiber.h"
#include "client/client.h"

struct lease {
    char *id;
    struct client *client;
    struct exchange *exchange;
    bool released;
    struct fiber_group keeper;
};

/* `lease` must stay where it is until it is released. */
int lease_take(struct lease *lease, struct client *client, struct error *err);

/* A zeroed lease, or one that could not be taken, may be released too. */
void lease_release(struct lease *lease);
