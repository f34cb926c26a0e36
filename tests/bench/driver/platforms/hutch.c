#include <glob.h>
#include <string.h>

#include "../meter.h"
#include "base/alloc.h"
#include "base/log.h"
#include "platforms.h"

#define DEFAULT_IMAGE "default"

enum {
    UPLOAD_PIECE_SIZE = 256 * KIB
};

struct hutch_box {
    struct box box;
    char *id;
};

struct client *hutch_client(struct hutch *hutch)
{
    hutch->client.deadline = clock_deadline(BOX_TIMEOUT_MS);
    return &hutch->client;
}

static struct client *client_of(const struct box *box)
{
    return hutch_client(CONTAINER_OF(box->platform, struct hutch, platform));
}

const char *hutch_id(const struct box *box)
{
    return CONTAINER_OF(box, struct hutch_box, box)->id;
}

static struct box *box_of(struct platform *platform, json_object *sandbox)
{
    struct hutch_box *made = NEW(struct hutch_box);

    made->box.platform = platform;
    made->id = alloc_string(json_get_string(sandbox, "id"));
    return &made->box;
}

static void name_image(json_object *request, const struct hutch *hutch)
{
    if (strcmp(hutch->image, DEFAULT_IMAGE) != 0)
        json_put_string(request, "image", hutch->image);
}

struct box *hutch_create(struct hutch *hutch, uint32_t memory_mib, const char *checkpoint,
                         struct error *err)
{
    AUTO_JSON json_object *body = json_object_new_object();

    if (memory_mib)
        json_put_int(body, "memory_mib", memory_mib);
    if (checkpoint)
        json_put_string(body, "checkpoint", checkpoint);
    else
        name_image(body, hutch);

    AUTO_JSON json_object *sandbox =
        client_call(hutch_client(hutch), err, body, "POST /v1/sandboxes");
    return sandbox ? box_of(&hutch->platform, sandbox) : NULL;
}

static struct box *create(struct platform *platform, enum box_snapshots snapshots,
                          struct error *err)
{
    (void)snapshots;
    return hutch_create(CONTAINER_OF(platform, struct hutch, platform), 0, NULL, err);
}

static int run(struct box *box, const char *const *argv, struct outcome *outcome, struct error *err)
{
    AUTO_JSON json_object *body = json_object_new_object();
    json_object *arguments = json_put_array(body, "argv");
    struct bytes rest;

    while (*argv)
        json_object_array_add(arguments, json_object_new_string(*argv++));
    json_put_bool(body, "stream", true);

    AUTO_EXCHANGE struct exchange *exchange =
        client_open(client_of(box), err, body, "POST /v1/sandboxes/%s/exec", hutch_id(box));
    if (!exchange)
        return -1;
    for (;;) {
        AUTO_JSON json_object *event = exchange_read_event(exchange, err);
        const char *data = json_get_string(event, "data");

        if (!event)
            return -1;
        if (data)
            outcome_add(outcome, bytes_of_string(data));
        if (event_is(event, "exit")) {
            outcome->exit_code = (int)json_get_int(event, "exit_code");
            return exchange_read(exchange, &rest, err); /* to the end, to keep the connection */
        }
    }
}

static void remove_box(struct box *box)
{
    AUTO_FREE struct hutch_box *own = CONTAINER_OF(box, struct hutch_box, box);
    AUTO_FREE char *id = own->id;
    struct error err;

    if (!json_object_put(client_call(client_of(box), &err, NULL, "DELETE /v1/sandboxes/%s", id)))
        log_warning("removing sandbox %s: %s", id, err.message);
}

static int fork_box(struct box *parent, struct box **children, size_t count, struct error *err)
{
    AUTO_JSON json_object *body = json_object_new_object();

    json_put_int(body, "count", (int64_t)count);

    AUTO_JSON json_object *reply =
        client_call(client_of(parent), err, body, "POST /v1/sandboxes/%s/fork", hutch_id(parent));
    if (!reply)
        return -1;

    json_object *made = json_get(reply, "sandboxes", json_type_array);
    for (size_t i = 0; i < count; i++)
        children[i] = box_of(parent->platform, json_object_array_get_idx(made, i));
    return 0;
}

static int upload(struct box *box, const char *path, struct bytes content, struct error *err)
{
    AUTO_EXCHANGE struct exchange *exchange = client_upload(
        client_of(box), err, "PUT /v1/sandboxes/%s/files?path=%s", hutch_id(box), path);

    if (!exchange)
        return -1;
    for (size_t sent = 0; sent < content.size; sent += UPLOAD_PIECE_SIZE) {
        struct bytes piece = {content.data + sent, MIN(content.size - sent, UPLOAD_PIECE_SIZE)};

        if (exchange_write(exchange, piece, err) < 0)
            return -1;
    }

    AUTO_JSON json_object *file = exchange_end_upload(exchange, err);
    return file ? 0 : -1;
}

static int download(struct box *box, const char *path, size_t *size, struct error *err)
{
    AUTO_EXCHANGE struct exchange *exchange = client_open(
        client_of(box), err, NULL, "GET /v1/sandboxes/%s/files?path=%s", hutch_id(box), path);

    for (struct bytes piece; exchange && exchange_read(exchange, &piece, err) == 0;) {
        if (piece.size == 0)
            return 0;
        *size += piece.size;
    }
    return -1;
}

static json_object *describe_pool(struct hutch *hutch, struct error *err)
{
    return client_call(hutch_client(hutch), err, NULL, "GET /v1/pools/%s", hutch->image);
}

/* Requests make the daemon put off its refills, so it is asked only when the host is idle. */
static int prepare(struct platform *platform, struct error *err)
{
    for (int64_t deadline = clock_deadline(BOX_TIMEOUT_MS); clock_now_ms() < deadline;) {
        meter_settle();

        AUTO_JSON json_object *pool =
            describe_pool(CONTAINER_OF(platform, struct hutch, platform), err);
        if (!pool)
            return -1;
        if (json_get_string(pool, "error"))
            return error_set(err, ERROR_INTERNAL, "%s", json_get_string(pool, "error"));
        if (json_get_int(pool, "ready") == json_get_int(pool, "size"))
            return 0;
    }
    return error_set(err, ERROR_TIMEOUT, "the pool did not fill");
}

int hutch_resize_pool(struct hutch *hutch, size_t size, struct error *err)
{
    AUTO_JSON json_object *body = json_object_new_object();

    json_put_int(body, "size", (int64_t)size);
    name_image(body, hutch);

    AUTO_JSON json_object *pool =
        client_call(hutch_client(hutch), err, body, "PUT /v1/pools/%s", hutch->image);
    return pool ? prepare(&hutch->platform, err) : -1;
}

int hutch_count_hits(struct hutch *hutch, int64_t *hits, struct error *err)
{
    AUTO_JSON json_object *pool = describe_pool(hutch, err);

    *hits = json_get_int(pool, "hits");
    return pool ? 0 : -1;
}

int hutch_count_spares(struct hutch *hutch, size_t *count, struct error *err)
{
    AUTO_FREE char *pattern = alloc_printf("%s/machines/*", hutch->state_folder);
    AUTO(globfree) glob_t machines = {0};

    if (prepare(&hutch->platform, err) < 0)
        return -1;
    glob(pattern, 0, NULL, &machines);
    *count = machines.gl_pathc;
    return 0;
}

struct hutch *hutch_open(const char *socket_path, const char *state_folder)
{
    struct hutch *hutch = NEW(struct hutch);

    hutch->platform =
        (struct platform){"hutch", 1, prepare, create, run, remove_box, fork_box, upload, download};
    hutch->client = client_at(socket_path);
    hutch->state_folder = state_folder;
    hutch->image = DEFAULT_IMAGE;
    return hutch;
}
