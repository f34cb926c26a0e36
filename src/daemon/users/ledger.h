/* What the daemon keeps for each owner. docs/formats.md says how the totals are stored. */
#pragma once

#include "base/fiber.h"
#include "config/users.h"

enum total {
    TOTAL_SANDBOXES,
    TOTAL_COMMANDS,
    TOTAL_CPU_MS,
    TOTAL_RUNNING_MS,
    TOTAL_MEMORY_MIB_MS,
    TOTAL_CONNECTIONS,
    TOTAL_SENT_BYTES,
    TOTAL_RECEIVED_BYTES,
    TOTAL_COUNT,
};

struct ledger {
    owner_id owner;
    int64_t totals[TOTAL_COUNT];
    bool unsaved;

    int64_t reserved[QUOTA_ITEMS]; /* quota.h */
    size_t questions;              /* that the policy program is being asked */
    struct fiber_signal answered;

    struct ledger *next;
};

/* A zeroed one is empty. A ledger lasts, and keeps its place, until ledgers_free(). */
struct ledgers {
    struct ledger *first; /* in the order of their owners */
    struct fiber_lock saving;
};

struct store;

/* Opens it if there is none. */
struct ledger *ledger_of(struct ledgers *ledgers, owner_id owner);

/* A total stops at the highest number instead of wrapping. */
void ledger_add(struct ledger *ledger, enum total total, uint64_t amount);

/* As the API shows them. */
json_object *ledger_describe_totals(const struct ledger *ledger);

void ledgers_load(struct ledgers *ledgers, struct store *store);

/* A failure is logged, and made good by the next call. */
void ledgers_save(struct ledgers *ledgers, struct store *store);

void ledgers_free(struct ledgers *ledgers);
