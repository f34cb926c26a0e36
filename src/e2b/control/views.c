#include "e2b/control/views.h"

#include <string.h>

#include "base/alloc.h"
#include "e2b/keys.h"

static void copy_member(json_object *to, const char *key, json_object *from, const char *from_key)
{
    json_object *member = json_object_object_get(from, from_key);

    if (member)
        json_put(to, key, json_object_get(member));
}

json_object *e2b_view_listed(const struct e2b_box *box)
{
    json_object *view = json_object_new_object();
    json_object *metadata = json_put_object(view, "metadata");
    int64_t expiry_ms = e2b_box_expiry_ms(box);

    json_merge(metadata, json_get(box->view, "labels", json_type_object));
    json_object_object_del(metadata, E2B_LABEL);
    json_put_string(view, "sandboxID", box->id);
    json_put_string(view, "clientID", "hutch");
    json_put_string(view, "envdVersion", E2B_ENVD_VERSION);
    json_put_string(view, "state", e2b_box_is_paused(box) ? "paused" : "running");
    copy_member(view, "templateID", box->record, "template");
    copy_member(view, "alias", box->record, "template");
    copy_member(view, "startedAt", box->view, "created_at");
    copy_member(view, "cpuCount", box->view, "cpus");
    copy_member(view, "memoryMB", box->view, "memory_mib");
    copy_member(view, "diskSizeMB", box->view, "disk_mib");
    json_put_time(view, "endAt", expiry_ms ? expiry_ms : clock_wall_ms());
    json_put(view, "expiresAt", NULL);
    json_put(view, "pausedRetentionSeconds", NULL);
    return view;
}

json_object *e2b_view_whole(const struct e2b_server *server, const struct e2b_box *box)
{
    json_object *view = e2b_view_listed(box);
    json_object *lifecycle = json_put_object(view, "lifecycle");
    bool pauses = strcmp(json_get_string(box->view, "on_expiry"), "hibernate") == 0;
    AUTO_FREE char *domain = alloc_printf("localhost:%u", server->port);

    json_put_string(lifecycle, "onTimeout", pauses ? "pause" : "kill");
    json_put_bool(lifecycle, "autoResume", json_get_bool(box->record, "auto_resume"));
    copy_member(view, "allowInternetAccess", box->record, "internet");
    copy_member(view, "network", box->record, "network");
    json_put_string(view, "domain", domain);
    json_put_string(view, "envdAccessToken",
                    e2b_token_for(server->key, E2B_TOKEN_ACCESS, box->id).text);
    json_put_string(view, "trafficAccessToken",
                    e2b_token_for(server->key, E2B_TOKEN_TRAFFIC, box->id).text);
    return view;
}
