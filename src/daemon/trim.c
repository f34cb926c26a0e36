#include "daemon/trim.h"

#include "base/alloc.h"
#include "base/log.h"

struct entry {
    owner_id owner;
    char *key;
    int64_t expires_ms;
    uint64_t weight;
};

struct census {
    uint64_t (*weigh)(const struct record *record);
    struct buffer entries;
};

static void note(const struct record *record, void *context)
{
    struct census *census = context;

    if (record->expires_ms == 0)
        return;

    const struct entry entry = {record->owner, alloc_string(record->key), record->expires_ms,
                                census->weigh ? census->weigh(record) : 1};
    buffer_append(&census->entries, &entry, sizeof(entry));
}

static int by_owner_and_latest_first(const void *a, const void *b)
{
    const struct entry *first = a, *second = b;

    if (first->owner != second->owner)
        return first->owner < second->owner ? -1 : 1;
    return (first->expires_ms < second->expires_ms) - (first->expires_ms > second->expires_ms);
}

/* It may have been replaced while others were being deleted. */
static void drop(struct store *store, const char *kind, const struct entry *entry)
{
    const struct record *record = store_record(store, kind, entry->owner, entry->key);
    struct error err;

    if (record && record->expires_ms == entry->expires_ms &&
        store_record_delete(store, kind, entry->owner, entry->key, &err) < 0)
        log_warning("dropping an old %s: %s", kind, err.message);
}

void trim_records(struct store *store, const char *kind, uint64_t budget,
                  uint64_t (*weigh)(const struct record *record))
{
    struct census census = {.weigh = weigh};
    uint64_t spent = 0;

    store_records_each(store, kind, note, &census);

    AUTO_FREE struct entry *entries = (void *)census.entries.data;
    size_t count = census.entries.size / sizeof(*entries);
    if (count > 0)
        qsort(entries, count, sizeof(*entries), by_owner_and_latest_first);
    for (size_t i = 0; i < count; i++) {
        spent = (i > 0 && entries[i].owner == entries[i - 1].owner ? spent : 0) + entries[i].weight;
        if (spent > budget)
            drop(store, kind, &entries[i]);
        free(entries[i].key);
    }
}
