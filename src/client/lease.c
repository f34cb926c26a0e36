#include "client/lease.h"

#include "base/alloc.h"

enum {
    RETRY_MS = 200
};

static int hold(struct lease *lease, struct error *err)
{
    AUTO_JSON json_object *request = json_object_new_object();

    if (lease->id)
        json_put_string(request, "id", lease->id);
    exchange_close(&lease->exchange);
    lease->exchange = client_open(lease->client, err, request, "POST /v1/leases");
    if (!lease->exchange)
        return -1;

    AUTO_JSON json_object *first = exchange_read_event(lease->exchange, err);
    if (!first)
        return -1;
    if (!lease->id)
        lease->id = alloc_string(json_get_string(first, "id"));
    return 0;
}

static void keep(void *argument)
{
    struct lease *lease = argument;
    struct error ignored;

    while (!lease->released) {
        AUTO_JSON json_object *event = exchange_read_event(lease->exchange, &ignored);

        while (!event && !lease->released && hold(lease, &ignored) < 0)
            wait_ms(RETRY_MS);
    }
}

int lease_take(struct lease *lease, struct client *client, struct error *err)
{
    *lease = (struct lease){.client = client};
    if (hold(lease, err) < 0)
        return error_wrap(err, "taking a lease");
    fiber_group_spawn(&lease->keeper, keep, lease);
    return 0;
}

void lease_release(struct lease *lease)
{
    lease->released = true;
    if (lease->exchange)
        exchange_interrupt(lease->exchange);
    fiber_group_wait(&lease->keeper);
    exchange_close(&lease->exchange);
    free(TAKE(lease->id));
}
