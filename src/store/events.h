/* The log of what happened in each sandbox. It outlives the sandbox for a time. */
#pragma once

#include "store/store.h"

enum {
    EVENTS_PER_SANDBOX = 4096
};

/*
 * Adds "sequence", "time", "sandbox" and "type" to `fields`, which may be NULL, and takes it over.
 * It does not wait: events are written in batches. A sandbox keeps EVENTS_PER_SANDBOX of its
 * newest.
 */
void events_add(struct store *store, owner_id owner, const struct id *sandbox, const char *type,
                json_object *fields);

/* The sandbox is gone: its events go after this long. */
void events_retire(struct store *store, const struct id *sandbox, int64_t retention_ms);

struct event_query {
    owner_id owner;
    bool all_owners;
    struct id sandbox; /* unset for all */
    int64_t after;     /* a sequence number */
    size_t limit;
};

/* An array, oldest first, that includes all that was added before the call. */
json_object *events_read(struct store *store, const struct event_query *query, struct error *err);

/* The newest sequence number, and a wait for one past `after`. False if the deadline came first. */
int64_t events_latest(struct store *store);
bool events_wait(struct store *store, int64_t after, int64_t deadline);
