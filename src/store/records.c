#include "store/records.h"

#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "store/checkpoint.h"
#include "store/images.h"
#include "store/janitor.h"
#include "store/workdir.h"

static char *make_index_key(const char *kind, owner_id owner, const char *key)
{
    return alloc_printf("%s %lld %s", kind, (long long)owner, key);
}

static struct entry *entry_new(const struct record *record, const char *text)
{
    AUTO_FREE char *index_key = make_index_key(record->kind, record->owner, record->key);
    struct entry *entry = alloc_array(1, sizeof(*entry) + strlen(index_key) + 1);

    memcpy(entry->index_key, index_key, strlen(index_key) + 1);
    entry->record = (struct record){.kind = alloc_string(record->kind),
                                    .owner = record->owner,
                                    .key = alloc_string(record->key),
                                    .checkpoint = checkpoint_hold(record->checkpoint),
                                    .expires_ms = record->expires_ms};
    entry->text = alloc_string(text);
    entry->unsafe_since_ms = clock_now_ms();
    return entry;
}

static void entry_free(struct entry *entry)
{
    if (!entry)
        return;
    checkpoint_release(&entry->record.checkpoint);
    blob_release(&entry->image);
    json_object_put(entry->record.value);
    free((char *)entry->record.kind);
    free((char *)entry->record.key);
    free(entry->text);
    free(entry);
}

bool entry_is_sandbox(const struct entry *entry)
{
    return strcmp(entry->record.kind, SANDBOX_KIND) == 0;
}

json_object *entry_value(struct entry *entry)
{
    if (!entry->record.value)
        entry->record.value = json_tokener_parse(entry->text);
    return entry->record.value;
}

static struct entry *hold_image(struct store *store, struct entry *entry)
{
    if (strcmp(entry->record.kind, STORE_IMAGE_KIND) != 0)
        return entry;

    const char *digest = json_get_string(entry_value(entry), "digest");
    if (manifest_is_digest(digest))
        entry->image = blob_get(store, digest, BLOB_IMAGE);
    return entry;
}

static bool is_unsafe(const struct entry *entry)
{
    return entry && entry->record.checkpoint && !entry->record.checkpoint->durable;
}

static bool has_expired(const struct entry *entry)
{
    return entry->record.expires_ms != 0 && entry->record.expires_ms <= clock_wall_ms();
}

static struct entry *find(struct store *store, const char *index_key)
{
    return INDEX_FIND(&store->records_by_key, index_key, struct entry, index_key);
}

/* Waits for a change to this record that is under way. */
static struct entry *find_settled(struct store *store, const char *index_key)
{
    struct entry *entry;

    while ((entry = find(store, index_key)) && entry->unsettled)
        fiber_signal_wait(&store->record_settled, NO_DEADLINE);
    return entry;
}

/* Lists `entry` in the place of `old`. Either may be NULL. */
static void relist(struct store *store, struct entry *old, struct entry *entry)
{
    if (entry && old)
        TAILQ_INSERT_AFTER(&store->records, old, entry, link);
    else if (entry)
        TAILQ_INSERT_TAIL(&store->records, entry, link);
    if (old) {
        index_remove(&store->records_by_key, old->index_key);
        TAILQ_REMOVE(&store->records, old, link);
    }
    if (entry)
        index_add(&store->records_by_key, entry->index_key);
}

static void queue_row(struct store *store, const struct entry *entry)
{
    const struct record *record = &entry->record;

    catalog_queue(store->catalog,
                  STATEMENT("REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                            {.text = record->kind}, {.number = record->owner},
                            {.text = record->key}, {.text = entry->text},
                            {.text = record->checkpoint ? record->checkpoint->id.text : ""},
                            {.number = record->expires_ms}, {.text = entry->machine.text},
                            {.number = entry->fell_back}));
    janitor_wake(store);
    if (is_unsafe(entry))
        fiber_signal_raise(&store->record_unsafe);
}

static void remove_entry(struct store *store, struct entry *entry)
{
    const struct record *record = &entry->record;

    catalog_queue(store->catalog,
                  STATEMENT("DELETE FROM records WHERE kind = ? AND owner = ? AND key = ?",
                            {.text = record->kind}, {.number = record->owner},
                            {.text = record->key}));
    janitor_wake(store);
    relist(store, entry, NULL);
    entry_free(entry);
}

/* Takes over the entry. If it cannot be written, the one before it stays. */
static int put(struct store *store, struct entry *entry, bool durable, struct error *err)
{
    struct entry *old = find_settled(store, entry->index_key);

    if (is_unsafe(old))
        entry->unsafe_since_ms = old->unsafe_since_ms;
    relist(store, old, entry);
    queue_row(store, entry);

    entry->unsettled = true;
    int result = (durable ? catalog_sync : catalog_commit)(store->catalog, err);
    entry->unsettled = false;
    fiber_signal_raise(&store->record_settled);

    if (result == 0) {
        entry_free(old);
    } else if (old) {
        relist(store, entry, old);
        queue_row(store, old);
        entry_free(entry);
    } else {
        remove_entry(store, entry);
    }
    return result;
}

int store_record_put(struct store *store, const struct record *record, struct error *err)
{
    return put(store, hold_image(store, entry_new(record, json_text(record->value))), false, err);
}

const struct record *store_record(struct store *store, const char *kind, owner_id owner,
                                  const char *key)
{
    AUTO_FREE char *index_key = make_index_key(kind, owner, key);
    struct entry *entry = find(store, index_key);

    if (!entry || has_expired(entry))
        return NULL;
    entry_value(entry);
    return &entry->record;
}

int store_record_delete(struct store *store, const char *kind, owner_id owner, const char *key,
                        struct error *err)
{
    AUTO_FREE char *index_key = make_index_key(kind, owner, key);
    struct entry *entry = find_settled(store, index_key);

    if (entry)
        remove_entry(store, entry);
    return catalog_commit(store->catalog, err);
}

void store_records_each(struct store *store, const char *kind,
                        void (*visit)(const struct record *, void *), void *context)
{
    struct entry *entry;

    TAILQ_FOREACH (entry, &store->records, link) {
        if (strcmp(entry->record.kind, kind) != 0 || has_expired(entry))
            continue;
        entry_value(entry);
        visit(&entry->record, context);
    }
}

/* ---- Sandboxes */

int store_sandbox_put(struct store *store, const struct stored_sandbox *sandbox, bool durable,
                      struct error *err)
{
    AUTO_CHECKPOINT struct checkpoint *base = checkpoint_hold(sandbox->base);
    struct record record = {.kind = SANDBOX_KIND, .key = sandbox->id.text, .checkpoint = base};
    struct entry *entry = entry_new(&record, json_text(sandbox->details));
    struct id machine = sandbox->machine;

    entry->machine = machine;
    entry->fell_back = sandbox->base_is_older;
    if (durable && base && store_make_durable(store, base, err) < 0) {
        entry_free(entry);
        return -1;
    }
    if (put(store, entry, durable, err) < 0)
        return -1;
    if (base && id_is_set(&machine) && id_equal(&stored(base)->machine, &machine))
        workdir_drop_layers(store, &machine, stored(base)->saved_ns);
    return 0;
}

int store_sandbox_delete(struct store *store, const struct id *id, struct error *err)
{
    return store_record_delete(store, SANDBOX_KIND, 0, id->text, err);
}

void store_sandboxes_each(struct store *store, void (*visit)(const struct stored_sandbox *, void *),
                          void *context)
{
    struct entry *entry;

    TAILQ_FOREACH (entry, &store->records, link) {
        struct stored_sandbox sandbox = {.machine = entry->machine,
                                         .base = entry->record.checkpoint,
                                         .base_is_older = entry->fell_back};

        if (!entry_is_sandbox(entry) || !id_parse(entry->record.key, &sandbox.id))
            continue;
        sandbox.details = entry_value(entry);
        visit(&sandbox, context);
    }
}

/* ---- In the background */

int64_t records_expire(struct store *store)
{
    int64_t next_ms = NO_DEADLINE;

    for (struct entry *entry = TAILQ_FIRST(&store->records), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        if (has_expired(entry) && !entry->unsettled)
            remove_entry(store, entry);
        else if (entry->record.expires_ms != 0)
            next_ms = MIN(next_ms, entry->record.expires_ms);
    }
    return next_ms;
}

struct checkpoint *records_take_unsafe(struct store *store, int64_t since_ms, int64_t *next_ms)
{
    struct entry *entry;

    *next_ms = NO_DEADLINE;
    TAILQ_FOREACH (entry, &store->records, link) {
        if (!is_unsafe(entry))
            continue;
        if (entry->unsafe_since_ms < since_ms) {
            entry->unsafe_since_ms = clock_now_ms();
            return checkpoint_hold(entry->record.checkpoint);
        }
        *next_ms = MIN(*next_ms, entry->unsafe_since_ms);
    }
    return NULL;
}

/* ---- Opening and closing */

/* Its machine's layers lie on the base that was lost, so they go too. */
static void fall_back(struct store *store, struct entry *entry)
{
    AUTO_CHECKPOINT struct checkpoint *lost = entry->record.checkpoint;

    log_warning("sandbox %s lost its newest state when the host went down", entry->record.key);
    if (id_is_set(&entry->machine))
        workdir_drop_layers(store, &entry->machine, INT64_MAX);
    entry->record.checkpoint = checkpoint_hold(stored(lost)->fallback);
    entry->fell_back = true;
    queue_row(store, entry);
}

static void load_row(struct store *store, json_object *row, bool rebooted)
{
    struct id checkpoint = {0};

    id_parse(json_get_string(row, "checkpoint"), &checkpoint);
    struct record record = {.kind = json_get_string(row, "kind"),
                            .owner = json_get_int(row, "owner"),
                            .key = json_get_string(row, "key"),
                            .checkpoint = store_checkpoint(store, &checkpoint),
                            .expires_ms = json_get_int(row, "expires_ms")};
    struct entry *entry = hold_image(store, entry_new(&record, json_get_string(row, "value")));

    id_parse(json_get_string(row, "machine"), &entry->machine);
    entry->fell_back = json_get_int(row, "fell_back") != 0;
    relist(store, NULL, entry);
    if (!rebooted || !is_unsafe(entry))
        return;
    if (entry_is_sandbox(entry))
        fall_back(store, entry);
    else
        remove_entry(store, entry);
}

int records_load(struct store *store, bool rebooted, struct error *err)
{
    AUTO_JSON json_object *rows =
        catalog_query(store->catalog, (struct statement){.sql = "SELECT * FROM records"}, err);

    for (size_t i = 0; i < json_length(rows); i++)
        load_row(store, json_object_array_get_idx(rows, i), rebooted);
    return rows ? 0 : -1;
}

void records_free(struct store *store)
{
    struct entry *entry;

    while ((entry = TAILQ_FIRST(&store->records))) {
        relist(store, entry, NULL);
        entry_free(entry);
    }
}
