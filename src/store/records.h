/* Records as the rest of src/store sees them. A stored sandbox is a record of its own kind. */
#pragma once

#include "store/state.h"

#define SANDBOX_KIND "sandbox"

struct entry {
    struct record record; /* its value is parsed from `text` on demand */
    char *text;
    struct blob *image; /* held by a record of STORE_IMAGE_KIND */
    struct id machine;
    bool fell_back;
    int64_t unsafe_since_ms; /* since when it has held only checkpoints that are not durable */
    bool unsettled;          /* it is being written, and gives way to the old one if that fails */
    TAILQ_ENTRY(entry) link;
    char index_key[];
};

bool entry_is_sandbox(const struct entry *entry);
json_object *entry_value(struct entry *entry);

/* Removes those that have expired. Returns the wall time when the next will, or NO_DEADLINE. */
int64_t records_expire(struct store *store);

/*
 * Holds a checkpoint that is not durable, and that records have rested on since before `since_ms`.
 * If there is none, `*next_ms` gets the earliest such time, or NO_DEADLINE.
 */
struct checkpoint *records_take_unsafe(struct store *store, int64_t since_ms, int64_t *next_ms);

/* After a reboot, a sandbox falls back from a base that was not durable; other such records go. */
int records_load(struct store *store, bool rebooted, struct error *err);
void records_free(struct store *store);
