#include "store/events.h"

#include "base/alloc.h"
#include "store/event_log.h"
#include "store/janitor.h"
#include "store/records.h"

enum {
    /* While the catalog cannot be written, the oldest events give way. */
    MAX_PENDING_EVENTS = 4 * EVENTS_PER_SANDBOX,

    /* For a sandbox that went without events_retire(), in a crash. */
    STRAY_RETENTION_MS = 24 * 3600 * 1000,
};

struct pending_event {
    int64_t sequence;
    struct id sandbox;
    owner_id owner;
    char *text;
    STAILQ_ENTRY(pending_event) link;
};

static void drop_oldest(struct store *store)
{
    struct pending_event *event = STAILQ_FIRST(&store->events);

    STAILQ_REMOVE_HEAD(&store->events, link);
    store->event_count--;
    free(event->text);
    free(event);
}

void events_add(struct store *store, owner_id owner, const struct id *sandbox, const char *type,
                json_object *fields)
{
    AUTO_JSON json_object *whole = json_object_new_object();
    struct pending_event *event = NEW(struct pending_event);

    json_put_int(whole, "sequence", ++store->last_sequence);
    json_put_time(whole, "time", clock_wall_ms());
    json_put_optional(whole, "sandbox", sandbox->text);
    json_put_string(whole, "type", type);
    json_merge(whole, fields);
    json_object_put(fields);

    *event = (struct pending_event){.sequence = store->last_sequence,
                                    .sandbox = *sandbox,
                                    .owner = owner,
                                    .text = alloc_string(json_text(whole))};
    STAILQ_INSERT_TAIL(&store->events, event, link);
    if (++store->event_count > MAX_PENDING_EVENTS)
        drop_oldest(store);
    fiber_signal_raise(&store->event_added);
    janitor_wake(store);
}

void events_retire(struct store *store, const struct id *sandbox, int64_t retention_ms)
{
    int64_t expires_ms = clock_wall_ms() + retention_ms;

    catalog_queue(store->catalog, STATEMENT("REPLACE INTO retired VALUES (?, ?)",
                                            {.text = sandbox->text}, {.number = expires_ms}));
    store->next_events_expiry_ms = MIN(store->next_events_expiry_ms, expires_ms);
    janitor_wake(store);
}

static void queue_pending(struct store *store)
{
    for (struct pending_event *event; (event = STAILQ_FIRST(&store->events)); drop_oldest(store)) {
        const struct pending_event *next = STAILQ_NEXT(event, link);

        catalog_queue(store->catalog,
                      STATEMENT("REPLACE INTO events VALUES (?, ?, ?, ?)",
                                {.number = event->sequence}, {.text = event->sandbox.text},
                                {.number = event->owner}, {.text = event->text}));
        if (next && id_equal(&next->sandbox, &event->sandbox))
            continue;
        catalog_queue(store->catalog,
                      STATEMENT("DELETE FROM events WHERE sandbox = ?1 AND sequence <= (SELECT "
                                "sequence FROM events WHERE sandbox = ?1 ORDER BY sequence DESC "
                                "LIMIT 1 OFFSET ?2)",
                                {.text = event->sandbox.text}, {.number = EVENTS_PER_SANDBOX}));
    }
}

/* Events join the catalog's queue only while that is moving, so that it stays bounded. */
static int commit_pending(struct store *store, struct error *err)
{
    if (catalog_is_stuck(store->catalog) && catalog_commit(store->catalog, err) < 0)
        return -1;
    queue_pending(store);
    return catalog_commit(store->catalog, err);
}

/* The one number that a query gives, or `fallback` for NULL. */
static int query_number(struct store *store, const char *sql, int64_t fallback, int64_t *number,
                        struct error *err)
{
    AUTO_JSON json_object *rows =
        catalog_query(store->catalog, STATEMENT(sql, {.number = fallback}), err);

    if (!rows)
        return -1;
    *number = json_get_int(json_object_array_get_idx(rows, 0), "number");
    return 0;
}

static int remove_expired(struct store *store, struct error *err)
{
    int64_t now_ms = clock_wall_ms();
    int64_t next_ms = now_ms;

    catalog_queue(store->catalog, STATEMENT("DELETE FROM events WHERE sandbox IN (SELECT sandbox "
                                            "FROM retired WHERE expires_ms <= ?)",
                                            {.number = now_ms}));
    catalog_queue(store->catalog,
                  STATEMENT("DELETE FROM retired WHERE expires_ms <= ?", {.number = now_ms}));
    store->next_events_expiry_ms = NO_DEADLINE;

    int result = catalog_commit(store->catalog, err);
    if (result == 0)
        result = query_number(store, "SELECT ifnull(min(expires_ms), ?) AS number FROM retired",
                              NO_DEADLINE, &next_ms, err);
    store->next_events_expiry_ms = MIN(store->next_events_expiry_ms, next_ms);
    return result;
}

int event_log_write(struct store *store, struct error *err)
{
    if (commit_pending(store, err) < 0)
        return -1;
    return store->next_events_expiry_ms <= clock_wall_ms() ? remove_expired(store, err) : 0;
}

json_object *events_read(struct store *store, const struct event_query *query, struct error *err)
{
    const char *sql = id_is_set(&query->sandbox)
                          ? "SELECT event FROM events WHERE sequence > ? AND (? OR owner = ?) AND "
                            "sandbox = ? ORDER BY sequence LIMIT ?"
                          : "SELECT event FROM events WHERE sequence > ? AND (? OR owner = ?) "
                            "ORDER BY sequence LIMIT ?5";

    if (commit_pending(store, err) < 0)
        return NULL;

    AUTO_JSON json_object *rows =
        catalog_query(store->catalog,
                      STATEMENT(sql, {.number = query->after}, {.number = query->all_owners},
                                {.number = query->owner}, {.text = query->sandbox.text},
                                {.number = (int64_t)MIN(query->limit, INT32_MAX)}),
                      err);
    json_object *events = rows ? json_object_new_array() : NULL;
    for (size_t i = 0; i < json_length(rows); i++) {
        const char *text = json_get_string(json_object_array_get_idx(rows, i), "event");

        json_object_array_add(events, json_tokener_parse(text));
    }
    return events;
}

int64_t events_latest(struct store *store)
{
    return store->last_sequence;
}

bool events_wait(struct store *store, int64_t after, int64_t deadline)
{
    while (store->last_sequence <= after)
        if (!fiber_signal_wait(&store->event_added, deadline))
            return false;
    return true;
}

int event_log_load(struct store *store, struct error *err)
{
    catalog_queue(store->catalog,
                  STATEMENT("INSERT OR IGNORE INTO retired SELECT DISTINCT sandbox, ? FROM events "
                            "WHERE sandbox != '' AND sandbox NOT IN "
                            "(SELECT key FROM records WHERE kind = '" SANDBOX_KIND "')",
                            {.number = clock_wall_ms() + STRAY_RETENTION_MS}));
    return query_number(store, "SELECT ifnull(max(seq), ?) AS number FROM sqlite_sequence", 0,
                        &store->last_sequence, err);
}

void event_log_free(struct store *store)
{
    while (store->event_count > 0)
        drop_oldest(store);
}
