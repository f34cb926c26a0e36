/* Watching a folder: as a stream, or through a watcher that keeps the events until it is asked. */
#include <string.h>

#include "base/alloc.h"
#include "base/id.h"
#include "base/pace.h"
#include "base/text.h"
#include "e2b/envd/entries.h"
#include "e2b/guest.h"
#include "e2b/router.h"

enum {
    MAX_WATCHERS = 1024,
    MAX_KEPT_BYTES = 16 * MIB,
    /* How long a watcher that has ended waits to be asked why. */
    LINGER_MS = 10 * 60 * 1000,
};

struct watch {
    struct client *client;
    struct id sandbox;
    struct exchange *stream;
    char *folder;
    bool includes_entries;
};

struct watcher {
    struct id id;
    struct client client;
    struct watch watch;
    json_object *events;
    size_t kept_bytes;
    struct error failure; /* why it ended, if not by itself */
    bool removed;
    struct fiber_signal on_removal;
    LIST_ENTRY(watcher) link;
};

static LIST_HEAD(, watcher) watchers;
static size_t watcher_count;

static const struct change {
    const char *ours;
    const char *theirs;
    bool leaves_a_file;
} changes[] = {
    {"modified", "EVENT_TYPE_WRITE", true},     {"attributes", "EVENT_TYPE_CHMOD", true},
    {"created", "EVENT_TYPE_CREATE", true},     {"moved_to", "EVENT_TYPE_CREATE", true},
    {"moved_from", "EVENT_TYPE_RENAME", false}, {"removed", "EVENT_TYPE_REMOVE", false},
};

static const struct change *const writing = &changes[0];

static void watch_free(struct watch *watch)
{
    exchange_close(&watch->stream);
    free(TAKE(watch->folder));
}

/* Returns when the watch is in place. */
static int begin(struct e2b_call *call, struct watch *watch, struct error *err)
{
    const char *given = NULL;
    bool is_recursive = false, unused;
    const struct field fields[] = {
        {"path", FIELD_STRING, .target = &given},
        {"recursive", FIELD_BOOL, .target = &is_recursive},
        {"includeEntry", FIELD_BOOL, .target = &watch->includes_entries},
        {"allowNetworkMounts", FIELD_BOOL, .target = &unused}, /* none is ever refused */
        {0},
    };
    AUTO_FREE char *path = NULL;
    AUTO_JSON json_object *entry = NULL;

    id_parse(call->box.id, &watch->sandbox);
    if (fields_read(call->body, fields, err) < 0 || !(path = e2b_path(call, given, err)) ||
        !(entry = e2b_entry_at(call->client, call->box.id, path, err)))
        return -1;
    if (strcmp(json_get_string(entry, "type"), "FILE_TYPE_DIRECTORY") != 0)
        return error_set(err, ERROR_INVALID, "%s is not a folder", path);
    watch->folder = alloc_string(json_get_string(entry, "path"));
    watch->stream = client_open(watch->client, err, NULL,
                                "GET /v1/sandboxes/%s/files/watch?path=%s&recursive=%s",
                                call->box.id, path, is_recursive ? "true" : "false");
    return watch->stream ? e2b_succeeded(exchange_read_event(watch->stream, err)) : -1;
}

static json_object *describe_change(const struct watch *watch, const char *path,
                                    const struct change *change)
{
    json_object *event = json_object_new_object();
    const char *name = path + (text_starts_with(path, watch->folder) ? strlen(watch->folder) : 0);
    struct error ignored;

    name += strspn(name, "/");
    json_put_string(event, "name", *name ? name : ".");
    json_put_string(event, "type", change->theirs);

    json_object *entry = watch->includes_entries && change->leaves_a_file
                             ? e2b_entry_at(watch->client, watch->sandbox.text, path, &ignored)
                             : NULL;
    if (entry)
        json_put(event, "entry", entry);
    return event;
}

/*
 * Adds the next events to `events`. Returns 0 when the folder itself has gone. The daemon's writes
 * are atomic, and so are one change; a client that waits for envd's "write" is given that too.
 */
static int next(const struct watch *watch, json_object *events, struct error *err)
{
    AUTO_JSON json_object *event = exchange_read_event(watch->stream, err);
    const char *path = json_get_string(event, "path");

    if (event_is(event, "overflow"))
        return error_set(err, ERROR_INTERNAL, "changes came too fast, and some were lost");
    if (!path)
        return event ? 0 : -1;
    for (size_t i = 0; i < ARRAY_SIZE(changes); i++)
        if (event_is(event, changes[i].ours))
            json_object_array_add(events, describe_change(watch, path, &changes[i]));
    if (!event_is(event, "created"))
        return 1;

    struct error ignored;
    AUTO_JSON json_object *made = e2b_entry_at(watch->client, watch->sandbox.text, path, &ignored);
    if (made && strcmp(json_get_string(made, "type"), "FILE_TYPE_FILE") == 0 &&
        !json_get_bool(made, "isSymlink") && strcmp(json_get_string(made, "size"), "0") != 0)
        json_object_array_add(events, describe_change(watch, path, writing));
    return 1;
}

static int send_member(struct e2b_call *call, const char *key, json_object *value,
                       struct error *err)
{
    json_object *message = json_object_new_object();

    json_put(message, key, value);
    return e2b_send(call, message, err);
}

static int stream_events(struct e2b_call *call, struct error *err)
{
    AUTO(watch_free) struct watch watch = {.client = call->client};
    int more = 1;

    if (e2b_attend(call, "{\"keepalive\": {}}", err) < 0 || begin(call, &watch, err) < 0 ||
        send_member(call, "start", json_object_new_object(), err) < 0)
        return -1;
    while (more > 0) {
        AUTO_JSON json_object *events = json_object_new_array();

        more = next(&watch, events, err);
        for (size_t i = 0; i < json_length(events); i++)
            if (send_member(call, "filesystem",
                            json_object_get(json_object_array_get_idx(events, i)), err) < 0)
                return -1;
    }
    return more;
}

/* ---- Watchers */

static void watcher_free(struct watcher *watcher)
{
    watch_free(&watcher->watch);
    client_close(&watcher->client);
    json_cleanup(&watcher->events);
    free(watcher);
}

/* This fiber owns the watcher. */
static void keep_events(void *argument)
{
    struct watcher *watcher = argument;
    struct error err;
    int more = 1;

    while (more > 0 && !watcher->removed) {
        AUTO_JSON json_object *events = json_object_new_array();

        more = next(&watcher->watch, events, &err);
        for (size_t i = 0; i < json_length(events); i++) {
            json_object *event = json_object_array_get_idx(events, i);

            watcher->kept_bytes += strlen(json_text(event));
            json_object_array_add(watcher->events, json_object_get(event));
        }
        if (watcher->kept_bytes > MAX_KEPT_BYTES)
            more = error_set(&err, ERROR_INTERNAL, "its events were not fetched in time");
        pace(0);
    }
    if (more < 0) {
        watcher->failure = err;
        error_wrap(&watcher->failure, "the watcher has ended");
    }
    exchange_close(&watcher->watch.stream);
    watcher_count--;
    if (!watcher->removed)
        fiber_signal_wait(&watcher->on_removal, clock_deadline(LINGER_MS));
    LIST_REMOVE(watcher, link);
    watcher_free(watcher);
}

static int create_watcher(struct e2b_call *call, struct error *err)
{
    if (watcher_count >= MAX_WATCHERS)
        return error_set(err, ERROR_CAPACITY, "there are %d watchers; stop some", MAX_WATCHERS);

    struct watcher *watcher = NEW(struct watcher);
    *watcher = (struct watcher){
        .id = id_new(),
        .client = client_at(call->server->socket_path),
        .watch = {.client = &watcher->client},
        .events = json_object_new_array(),
    };
    if (begin(call, &watcher->watch, err) < 0) {
        watcher_free(watcher);
        return -1;
    }
    LIST_INSERT_HEAD(&watchers, watcher, link);
    watcher_count++;
    fiber_spawn(keep_events, watcher);

    json_object *reply = json_object_new_object();
    json_put_string(reply, "watcherId", watcher->id.text);
    return e2b_reply(call, 200, reply, err);
}

/* It may be gone after any wait. */
static struct watcher *find_watcher(const struct e2b_call *call, struct error *err)
{
    const char *id = json_get_string(call->body, "watcherId");
    struct watcher *watcher;

    LIST_FOREACH (watcher, &watchers, link)
        if (id && strcmp(watcher->id.text, id) == 0 && !watcher->removed &&
            strcmp(watcher->watch.sandbox.text, call->box.id) == 0)
            return watcher;
    error_set(err, ERROR_NOT_FOUND, "there is no such watcher; it may have been stopped");
    return NULL;
}

static int get_events(struct e2b_call *call, struct error *err)
{
    struct watcher *watcher = find_watcher(call, err);

    if (!watcher)
        return -1;
    if (json_length(watcher->events) == 0 && watcher->failure.code != ERROR_NONE) {
        *err = watcher->failure;
        return -1;
    }

    json_object *reply = json_object_new_object();
    json_put(reply, "events", watcher->events);
    watcher->events = json_object_new_array();
    watcher->kept_bytes = 0;
    return e2b_reply(call, 200, reply, err);
}

static int remove_watcher(struct e2b_call *call, struct error *err)
{
    struct watcher *watcher = find_watcher(call, err);

    if (!watcher)
        return -1;
    watcher->removed = true;
    if (watcher->watch.stream)
        exchange_interrupt(watcher->watch.stream);
    fiber_signal_raise(&watcher->on_removal);
    return 0;
}

const struct e2b_route e2b_watch_routes[] = {
    {"POST", "/filesystem.Filesystem/WatchDir", stream_events, E2B_STREAM, 0},
    {"POST", "/filesystem.Filesystem/CreateWatcher", create_watcher, E2B_UNARY, 0},
    {"POST", "/filesystem.Filesystem/GetWatcherEvents", get_events, E2B_UNARY, 0},
    {"POST", "/filesystem.Filesystem/RemoveWatcher", remove_watcher, E2B_UNARY, 0},
    {0},
};
