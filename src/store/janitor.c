#include "store/janitor.h"

#include "base/log.h"
#include "store/event_log.h"
#include "store/records.h"
#include "store/workdir.h"

enum {
    GATHER_MS = 500, /* so that one sync serves many changes */
    LONGEST_GATHER_MS = 2000,
    RETRY_MS = 5000,
    REST_MS = 10000, /* most forks are gone by then, and never cost a write to the disk */
};

void janitor_wake(struct store *store)
{
    store->last_change_ms = clock_now_ms();
    if (store->has_chores)
        return;
    store->has_chores = true;
    fiber_signal_raise(&store->woken);
}

int janitor_round(struct store *store, struct error *err)
{
    struct sweep_list sweeps;

    FIBER_LOCKED(&store->round_lock);
    store->has_chores = false;
    workdir_take_sweeps(store, &sweeps);

    bool synced = event_log_write(store, err) == 0 && blobs_collect(store, err) == 0;
    workdir_sweep(store, &sweeps, synced);

    bool quiet = clock_now_ms() - store->last_change_ms >= GATHER_MS / 2;
    if (!synced || catalog_maintain(store->catalog, quiet, err) < 0) {
        janitor_wake(store);
        return -1;
    }
    return 0;
}

static void rest_until(struct store *store, int64_t deadline)
{
    if (!store->closing)
        fiber_signal_wait(&store->stopped, deadline);
}

/* A round takes the CPU and the catalog from requests, so it waits a little for a gap in them. */
static void gather(struct store *store)
{
    int64_t latest = clock_deadline(LONGEST_GATHER_MS);

    for (int64_t until = clock_deadline(GATHER_MS); !store->closing && clock_now_ms() < until;
         until = MIN(store->last_change_ms + GATHER_MS, latest))
        rest_until(store, until);
}

static int64_t deadline_at(int64_t wall_ms)
{
    return wall_ms == NO_DEADLINE ? NO_DEADLINE : clock_deadline(wall_ms - clock_wall_ms());
}

static void keep_tidy(void *argument)
{
    struct store *store = argument;
    struct error err;

    while (!store->closing) {
        int64_t record_expiry_ms = records_expire(store);

        if (!store->has_chores)
            fiber_signal_wait(&store->woken,
                              deadline_at(MIN(record_expiry_ms, store->next_events_expiry_ms)));
        gather(store);
        if (!store->closing && janitor_round(store, &err) < 0) {
            log_warning("tidying the store: %s", err.message);
            rest_until(store, clock_deadline(RETRY_MS));
        }
    }
}

/* Returns the time since which the next one has been unsafe, or NO_DEADLINE. */
static int64_t secure_unsafe(struct store *store, int64_t since_ms)
{
    for (int64_t next_ms;;) {
        AUTO_CHECKPOINT struct checkpoint *unsafe = records_take_unsafe(store, since_ms, &next_ms);
        struct error err;

        if (!unsafe)
            return next_ms;
        if (store_make_durable(store, unsafe, &err) < 0)
            log_warning("checkpoint %s: %s", unsafe->id.text, err.message);
    }
}

static void keep_safe(void *argument)
{
    struct store *store = argument;

    while (!store->closing) {
        int64_t next_ms = secure_unsafe(store, clock_now_ms() - REST_MS);

        if (next_ms != NO_DEADLINE)
            rest_until(store, next_ms + REST_MS + 1);
        else if (!store->closing)
            fiber_signal_wait(&store->record_unsafe, NO_DEADLINE);
    }
}

void janitor_start(struct store *store)
{
    fiber_group_spawn(&store->janitors, keep_tidy, store);
    fiber_group_spawn(&store->janitors, keep_safe, store);
}

void janitor_stop(struct store *store)
{
    struct error err;

    store->closing = true;
    fiber_signal_raise(&store->woken);
    fiber_signal_raise(&store->record_unsafe);
    fiber_signal_raise(&store->stopped);
    fiber_group_wait(&store->janitors);

    /* A tick passes, so that this takes in the newest record and not one that it has just tried. */
    wait_ms(1);
    secure_unsafe(store, clock_now_ms());
    if (janitor_round(store, &err) < 0)
        log_error("closing the store: %s", err.message);
}
