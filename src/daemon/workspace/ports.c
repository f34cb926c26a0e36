#include "daemon/workspace/ports.h"

int port_connect(const struct workspace *workspace, uint16_t port, struct guest *guest,
                 struct error *err)
{
    AUTO_BUFFER struct buffer request = {0};

    wire_put_u64(&request, AGENT_FIELD_PORT, port);
    if (workspace_open(workspace, guest, err) < 0 ||
        guest_call(guest, AGENT_PORT_CONNECT, buffer_bytes(&request), NULL, err) < 0)
        return -1;
    guest->raw = true;

    json_object *event = json_object_new_object();
    json_put_int(event, "port", port);
    sandbox_event(workspace->sandbox, "port_connected", event);
    return 0;
}
