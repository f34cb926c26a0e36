/* The logs of what happened in sandboxes, which can be followed. */
#include "daemon/api/server.h"
#include "store/events.h"

enum {
    BATCH_SIZE = 256,
    /* A follower that has left is noticed after this long, if no event comes first. */
    CLIENT_CHECK_MS = 5000,
};

struct reader {
    struct call *call;
    struct event_query query;
    uint64_t left;
};

static int send_batch(struct reader *reader, json_object *batch, struct error *err)
{
    for (size_t i = 0; i < json_length(batch); i++) {
        json_object *event = json_object_array_get_idx(batch, i);

        reader->query.after = json_get_int(event, "sequence");
        reader->left--;
        if (call_event(reader->call, json_object_get(event), err) < 0)
            return -1;
    }
    return 0;
}

static bool client_has_left(const struct call *call)
{
    return poll(&(struct pollfd){.fd = call->client_fd}, 1, 0) > 0;
}

/* `sandbox` is NULL for all sandboxes, or if it is already gone. */
static int send_events(struct call *call, struct id id, const struct sandbox *sandbox,
                       struct error *err)
{
    struct store *store = call->daemon->store;
    struct reader reader = {
        .call = call,
        .query = {.owner = call->caller.owner,
                  .all_owners = caller_sees_all(&call->caller),
                  .sandbox = id},
        .left = UINT64_MAX,
    };
    uint64_t after = 0;
    bool follow = false;

    if (call_query_u64(call, "after", INT64_MAX, &after, err) < 0 ||
        call_query_u64(call, "limit", UINT64_MAX, &reader.left, err) < 0 ||
        call_query_bool(call, "follow", &follow, err) < 0 || call_begin_events(call, err) < 0)
        return -1;
    reader.query.after = (int64_t)after;

    while (reader.left > 0) {
        bool more_to_come =
            follow && (!id_is_set(&id) || (sandbox && sandbox->state != SANDBOX_REMOVED));
        int64_t latest = events_latest(store);

        reader.query.limit = MIN(reader.left, BATCH_SIZE);
        AUTO_JSON json_object *batch = events_read(store, &reader.query, err);
        if (!batch || send_batch(&reader, batch, err) < 0)
            return -1;
        if (json_length(batch) == reader.query.limit)
            continue;
        if (!more_to_come)
            break;
        do {
            if (client_has_left(call))
                return error_set(err, ERROR_CANCELLED, "the client went away");
        } while (!events_wait(store, latest, clock_deadline(CLIENT_CHECK_MS)));
    }
    return call_event(call, call_new_event("end"), err);
}

static int all_events(struct call *call, struct error *err)
{
    return send_events(call, NO_ID, NULL, err);
}

static bool has_events(struct call *call, const struct id *id)
{
    const struct event_query query = {.owner = call->caller.owner,
                                      .all_owners = caller_sees_all(&call->caller),
                                      .sandbox = *id,
                                      .limit = 1};
    struct error ignored;
    AUTO_JSON json_object *first = events_read(call->daemon->store, &query, &ignored);

    return json_length(first) > 0;
}

static int sandbox_events(struct call *call, struct error *err)
{
    AUTO_SANDBOX struct sandbox *sandbox =
        sandbox_find(call->daemon, &call->caller, call->parameters[0], err);
    struct id id;

    if (sandbox)
        return send_events(call, sandbox->id, sandbox, err);
    if (!id_parse(call->parameters[0], &id) || !has_events(call, &id))
        return -1;
    return send_events(call, id, NULL, err);
}

const struct route event_routes[] = {
    {"GET", "/v1/events", all_events, 0, "after limit follow"},
    {"GET", "/v1/sandboxes/{id}/events", sandbox_events, 0, "after limit follow"},
    {0},
};
