/*
 * envd's Filesystem service, but for watching. envd acts as root, and the user only says where
 * relative paths start and who owns what is made. So does this, here and in transfers.
 */
#include <libgen.h>
#include <string.h>

#include "base/alloc.h"
#include "e2b/envd/entries.h"
#include "e2b/guest.h"
#include "e2b/router.h"

enum {
    DEEPEST_LISTING = 256
};

/* A member that is empty is left out of a message. */
static char *read_path(struct e2b_call *call, const char *key, struct error *err)
{
    json_object *member = json_object_object_get(call->body, key);
    AUTO_JSON json_object *alone = json_object_new_object();
    const char *path = NULL;

    json_put(alone, key, json_object_get(member));
    if (fields_read(alone, (const struct field[]){{key, FIELD_STRING, .target = &path}, {0}}, err) <
        0)
        return NULL;
    return e2b_path(call, path, err);
}

/* Takes over `entry`. NULL is a failure. */
static int reply_with_entry(struct e2b_call *call, json_object *entry, struct error *err)
{
    if (!entry)
        return -1;

    json_object *reply = json_object_new_object();
    json_put(reply, "entry", entry);
    return e2b_reply(call, 200, reply, err);
}

static int reply_with_file(struct e2b_call *call, json_object *file, struct error *err)
{
    AUTO_JSON json_object *owned = file;

    return reply_with_entry(call, file ? e2b_entry_of(call->client, call->box.id, file) : NULL,
                            err);
}

static int stat_path(struct e2b_call *call, struct error *err)
{
    AUTO_FREE char *path = read_path(call, "path", err);

    return reply_with_entry(call, path ? e2b_entry_at(call->client, call->box.id, path, err) : NULL,
                            err);
}

static int make_folder(struct e2b_call *call, struct error *err)
{
    AUTO_FREE char *path = read_path(call, "path", err);

    if (!path)
        return -1;

    AUTO_JSON json_object *present =
        client_call(call->client, err, NULL, "GET /v1/sandboxes/%s/files/stat?path=%s&follow=true",
                    call->box.id, path);
    if (present && strcmp(json_get_string(present, "type"), "directory") == 0)
        return error_set(err, ERROR_EXISTS, "the folder %s exists already", path);
    if (present)
        return error_set(err, ERROR_INVALID, "%s exists, and is not a folder", path);
    return reply_with_file(call,
                           client_call(call->client, err, NULL,
                                       "POST /v1/sandboxes/%s/files/mkdir?path=%s&owner=%s",
                                       call->box.id, path, call->user),
                           err);
}

/* The daemon would make the destination's parents too, but as root's. */
static int move(struct e2b_call *call, struct error *err)
{
    AUTO_FREE char *source = read_path(call, "source", err);
    AUTO_FREE char *destination = source ? read_path(call, "destination", err) : NULL;
    AUTO_FREE char *copy = alloc_string(destination);

    if (!destination || e2b_succeeded(e2b_entry_at(call->client, call->box.id, source, err)) < 0 ||
        e2b_succeeded(client_call(call->client, err, NULL,
                                  "POST /v1/sandboxes/%s/files/mkdir?path=%s&owner=%s",
                                  call->box.id, dirname(copy), call->user)) < 0)
        return -1;
    return reply_with_file(call,
                           client_call(call->client, err, NULL,
                                       "POST /v1/sandboxes/%s/files/move?path=%s&destination=%s",
                                       call->box.id, source, destination),
                           err);
}

/* What is not there has been removed well enough. A path must be given: the default is the home. */
static int remove_path(struct e2b_call *call, struct error *err)
{
    const char *given = json_get_string(call->body, "path");
    AUTO_FREE char *path = read_path(call, "path", err);

    if (!path)
        return -1;
    if (!given || *given == '\0')
        return error_set(err, ERROR_INVALID, "there is no path to remove");
    if (e2b_succeeded(client_call(call->client, err, NULL,
                                  "DELETE /v1/sandboxes/%s/files?path=%s&recursive=true",
                                  call->box.id, path)) == 0)
        return 0;
    return err->code == ERROR_NOT_FOUND ? 0 : -1;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(json_get_string(*(json_object *const *)a, "path"),
                  json_get_string(*(json_object *const *)b, "path"));
}

static int list_folder(struct e2b_call *call, struct error *err)
{
    long long depth = MIN(MAX(json_get_int(call->body, "depth"), 1), DEEPEST_LISTING);
    AUTO_FREE char *path = read_path(call, "path", err);
    AUTO_JSON json_object *listing =
        path ? client_call(call->client, err, NULL,
                           "GET /v1/sandboxes/%s/files/list?path=%s&depth=%lld", call->box.id, path,
                           depth)
             : NULL;
    json_object *files = json_get(listing, "files", json_type_array);

    if (!listing)
        return -1;
    if (json_get_bool(listing, "truncated"))
        return error_set(err, ERROR_TOO_LARGE, "%s holds too much for one listing", path);

    json_object *reply = json_object_new_object();
    json_object *entries = json_put_array(reply, "entries");
    json_object_array_sort(files, by_path);
    for (size_t i = 0; i < json_length(files); i++)
        json_object_array_add(
            entries, e2b_entry_of(call->client, call->box.id, json_object_array_get_idx(files, i)));
    return e2b_reply(call, 200, reply, err);
}

const struct e2b_route e2b_file_routes[] = {
    {"POST", "/filesystem.Filesystem/Stat", stat_path, E2B_UNARY, 0},
    {"POST", "/filesystem.Filesystem/MakeDir", make_folder, E2B_UNARY, 0},
    {"POST", "/filesystem.Filesystem/Move", move, E2B_UNARY, 0},
    {"POST", "/filesystem.Filesystem/Remove", remove_path, E2B_UNARY, 0},
    {"POST", "/filesystem.Filesystem/ListDir", list_folder, E2B_UNARY, 0},
    {0},
};
