#include "client/attach.h"

#include "client/launch.h"

json_object *attach_daemon(struct client *client, const struct location *location,
                           struct error *err)
{
    json_object *info = client_call(client, err, NULL, "GET /v1/info");

    if (info || err->code != ERROR_UNAVAILABLE || location->kind != LOCATION_OWN)
        return info;
    info = launch_start(&(struct launch){.accel = "kvm"}, location, err);
    if (!info)
        error_wrap(err, "run \"hutch up\" first, which can fall back on emulation");
    return info;
}
