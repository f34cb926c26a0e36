#include "e2b/box.h"

#include <string.h>

#include "base/id.h"
#include "e2b/wire/timestamp.h"

static uint64_t pauses; /* begun, of any sandbox */

void e2b_box_free(struct e2b_box *box)
{
    json_cleanup(&box->view);
    json_cleanup(&box->record);
    box->id = NULL;
}

bool e2b_box_adopt(struct e2b_box *box, json_object *view)
{
    const char *label = json_get_string(json_get(view, "labels", json_type_object), E2B_LABEL);
    struct error ignored;
    json_object *record = label ? json_parse_object(bytes_of_string(label), &ignored) : NULL;

    if (!record)
        return false;
    json_object_get(view);
    e2b_box_free(box);
    *box = (struct e2b_box){json_get_string(view, "id"), view, record};
    return true;
}

int e2b_box_find(struct e2b_box *box, struct client *client, const char *id, struct error *err)
{
    struct id whole;
    bool is_id = id_parse(id, &whole);
    AUTO_JSON json_object *view =
        is_id ? client_call(client, err, NULL, "GET /v1/sandboxes/%s", id) : NULL;

    if (is_id && !view && err->code != ERROR_NOT_FOUND)
        return -1;
    if (!e2b_box_adopt(box, view))
        return error_set(err, ERROR_NOT_FOUND, "the sandbox \"%.80s\" was not found", id);
    if (e2b_box_is(box, "crashed"))
        return error_set(err, ERROR_NOT_FOUND, "the sandbox \"%s\" was not found: it crashed: %s",
                         box->id, json_text(json_object_object_get(view, "crash_reason")));
    return 0;
}

json_object *e2b_box_list(struct client *client, struct error *err)
{
    return client_list(client, err, "sandboxes", "GET /v1/sandboxes?label=%s&limit=1000",
                       E2B_LABEL);
}

bool e2b_box_is(const struct e2b_box *box, const char *state)
{
    return strcmp(json_get_string(box->view, "state"), state) == 0;
}

int64_t e2b_box_expiry_ms(const struct e2b_box *box)
{
    int64_t wall_ms;

    return e2b_timestamp_parse(json_get_string(box->view, "expires_at"), &wall_ms) ? wall_ms : 0;
}

bool e2b_box_is_paused(const struct e2b_box *box)
{
    return e2b_box_is(box, "hibernated") && e2b_box_expiry_ms(box) == 0;
}

void e2b_put_timeout(json_object *request, uint32_t timeout_s)
{
    json_put_seconds(request, "ttl_s", MAX(timeout_s * MS_PER_S, 1));
}

void e2b_put_labels(json_object *request, json_object *metadata, json_object *record)
{
    json_object *labels = json_put_object(request, "labels");

    json_merge(labels, metadata);
    json_put_string(labels, E2B_LABEL, json_text(record));
}

int e2b_succeeded(json_object *reply)
{
    json_object_put(reply);
    return reply ? 0 : -1;
}

static int take_view(struct e2b_box *box, json_object *view)
{
    e2b_box_adopt(box, view);
    return e2b_succeeded(view);
}

int e2b_box_change(struct e2b_box *box, struct client *client, json_object *change,
                   struct error *err)
{
    return take_view(box, client_call(client, err, change, "PATCH /v1/sandboxes/%s", box->id));
}

int e2b_box_set_timeout(struct e2b_box *box, struct client *client, uint32_t timeout_s,
                        struct error *err)
{
    AUTO_JSON json_object *change = json_object_new_object();

    e2b_put_timeout(change, timeout_s);
    return e2b_box_change(box, client, change, err);
}

struct e2b_turn *e2b_box_take_turn(const char *id)
{
    return e2b_turn_take("box %s", id);
}

uint32_t e2b_box_waking_timeout_s(const struct e2b_box *box)
{
    return (uint32_t)MAX(json_get_int(box->record, "timeout_s"), E2B_DEFAULT_TIMEOUT_S);
}

/* The note names the sandbox, since a fork inherits it. */
static int remove_expiry(struct e2b_box *box, struct client *client, struct error *err)
{
    AUTO_JSON json_object *change = json_object_new_object();

    json_put_string(box->record, "paused_id", box->id);
    e2b_put_labels(change, json_get(box->view, "labels", json_type_object), box->record);
    json_put_int(change, "ttl_s", 0);
    return e2b_box_change(box, client, change, err);
}

/* The expiry goes first, so that it cannot remove a sandbox whose pause has been promised. */
int e2b_box_pause(struct e2b_box *box, struct client *client, struct error *err)
{
    int64_t left_s = (e2b_box_expiry_ms(box) - clock_wall_ms()) / MS_PER_S;
    struct error ignored;

    pauses++;
    if (remove_expiry(box, client, err) < 0)
        return -1;

    json_object *view = client_call(client, err, NULL, "POST /v1/sandboxes/%s/hibernate", box->id);
    if (!view)
        e2b_box_set_timeout(box, client, (uint32_t)MAX(left_s, E2B_DEFAULT_TIMEOUT_S), &ignored);
    if (take_view(box, view) < 0)
        return -1;
    /* Another server may have restored its timeout in between. */
    return e2b_box_expiry_ms(box) == 0 ? 0 : remove_expiry(box, client, err);
}

int e2b_box_resume(struct e2b_box *box, struct client *client, uint32_t timeout_s,
                   struct error *err)
{
    int64_t expiry_ms = e2b_box_expiry_ms(box);

    if (!e2b_box_is(box, "running") &&
        take_view(box, client_call(client, err, NULL, "POST /v1/sandboxes/%s/resume", box->id)) < 0)
        return -1;
    if (expiry_ms >= clock_wall_ms() + timeout_s * MS_PER_S)
        return 0;
    return e2b_box_set_timeout(box, client, timeout_s, err);
}

/* One that the daemon is hibernating at its expiry has no expiry either, but keeps its `ttl_s`. */
static bool has_escaped_pause(const struct e2b_box *box)
{
    const char *paused_id = json_get_string(box->record, "paused_id");

    return paused_id && strcmp(paused_id, box->id) == 0 &&
           (e2b_box_is(box, "running") || e2b_box_is(box, "paused")) &&
           json_object_get_double(json_object_object_get(box->view, "ttl_s")) <= 0;
}

void e2b_box_restore_timeout(struct e2b_box *box, struct client *client)
{
    AUTO_BOX struct e2b_box now = {0};
    struct error ignored;

    if (!has_escaped_pause(box))
        return;

    AUTO_TURN struct e2b_turn *turn = e2b_box_take_turn(box->id);
    if (e2b_box_find(&now, client, box->id, &ignored) < 0)
        return;
    /* If it is hibernated by then, another server was pausing it. */
    if (has_escaped_pause(&now) &&
        e2b_box_set_timeout(&now, client, e2b_box_waking_timeout_s(&now), &ignored) == 0 &&
        e2b_box_is(&now, "hibernated"))
        remove_expiry(&now, client, &ignored);
    e2b_box_adopt(box, now.view);
}

struct e2b_visit e2b_visit_begin(const char *socket_path, const char *id)
{
    return (struct e2b_visit){socket_path, id, pauses};
}

void e2b_visit_end(struct e2b_visit *visit)
{
    if (!visit->id || visit->pauses == pauses)
        return;

    AUTO_TURN struct e2b_turn *turn = e2b_box_take_turn(visit->id);
    AUTO(client_close) struct client client = client_at(visit->socket_path);
    AUTO_BOX struct e2b_box box = {0};
    struct error ignored;

    if (e2b_box_find(&box, &client, visit->id, &ignored) == 0 && has_escaped_pause(&box))
        e2b_box_pause(&box, &client, &ignored);
}
