/* A guest's TCP ports, reached by upgrading the API's connection. */
#include "base/splice.h"
#include "base/text.h"
#include "daemon/api/server.h"
#include "daemon/api/workspace_call.h"
#include "daemon/workspace/ports.h"

static const char protocol[] = "tcp";

static int get_port(struct call *call, struct error *err)
{
    AUTO_GUEST struct guest guest = {0};
    struct stream *client;
    uint64_t port;

    if (!text_parse_u64(call->parameters[1], &port) || port == 0 || port > UINT16_MAX)
        return error_set(err, ERROR_INVALID, "the port must be a number from 1 to %d", UINT16_MAX);
    if (call_check_upgrade(call, protocol, err) < 0 ||
        port_connect(WORKSPACE_OF(call), (uint16_t)port, &guest, err) < 0 ||
        !(client = call_upgrade(call, protocol, err)))
        return -1;
    splice_streams(client, &guest.stream);
    return 0;
}

const struct route port_routes[] = {
    {"GET", "/v1/sandboxes/{id}/ports/{port}", get_port, ROUTE_SANDBOX, NULL},
    {0},
};
