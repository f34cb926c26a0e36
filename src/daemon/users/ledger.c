#include "daemon/users/ledger.h"

#include "base/alloc.h"
#include "base/log.h"
#include "store/store.h"

#define RECORD_KIND "usage"
#define RECORD_KEY "totals"

static const char *const total_names[TOTAL_COUNT] = {
    [TOTAL_SANDBOXES] = "sandboxes",
    [TOTAL_COMMANDS] = "commands",
    [TOTAL_CPU_MS] = "cpu_ms",
    [TOTAL_RUNNING_MS] = "running_ms",
    [TOTAL_MEMORY_MIB_MS] = "memory_mib_ms",
    [TOTAL_CONNECTIONS] = "connections",
    [TOTAL_SENT_BYTES] = "sent_bytes",
    [TOTAL_RECEIVED_BYTES] = "received_bytes",
};

struct ledger *ledger_of(struct ledgers *ledgers, owner_id owner)
{
    struct ledger **place = &ledgers->first;

    while (*place && (*place)->owner < owner)
        place = &(*place)->next;
    if (!*place || (*place)->owner != owner) {
        struct ledger *ledger = NEW(struct ledger);

        *ledger = (struct ledger){.owner = owner, .next = *place};
        *place = ledger;
    }
    return *place;
}

void ledger_add(struct ledger *ledger, enum total total, uint64_t amount)
{
    ledger->totals[total] += (int64_t)MIN(amount, (uint64_t)(INT64_MAX - ledger->totals[total]));
    ledger->unsaved |= amount > 0;
}

json_object *ledger_describe_totals(const struct ledger *ledger)
{
    json_object *view = json_object_new_object();

    for (int total = 0; total < TOTAL_COUNT; total++)
        json_put_int(view, total_names[total], ledger->totals[total]);
    return view;
}

static void load_record(const struct record *record, void *ledgers)
{
    struct ledger *ledger = ledger_of(ledgers, record->owner);

    for (int total = 0; total < TOTAL_COUNT; total++)
        ledger->totals[total] = MAX(json_get_int(record->value, total_names[total]), 0);
}

void ledgers_load(struct ledgers *ledgers, struct store *store)
{
    store_records_each(store, RECORD_KIND, load_record, ledgers);
}

void ledgers_save(struct ledgers *ledgers, struct store *store)
{
    struct error err;

    for (struct ledger *ledger = ledgers->first; ledger; ledger = ledger->next) {
        if (!ledger->unsaved)
            continue;

        AUTO_JSON json_object *value = ledger_describe_totals(ledger);
        const struct record record = {RECORD_KIND, ledger->owner, RECORD_KEY, .value = value};
        ledger->unsaved = false;
        if (store_record_put(store, &record, &err) < 0) {
            ledger->unsaved = true;
            log_warning("recording usage totals: %s", err.message);
            return;
        }
    }
}

void ledgers_free(struct ledgers *ledgers)
{
    while (ledgers->first) {
        AUTO_FREE struct ledger *ledger = ledgers->first;

        ledgers->first = ledger->next;
    }
}
