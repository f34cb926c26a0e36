/* The store's own state, which only src/store sees. Each group belongs to the module named. */
#pragma once

#include "base/fiber.h"
#include "store/catalog.h"
#include "store/index.h"
#include "store/store.h"

struct store {
    /* These never change, so worker threads may read them. */
    char *folder;
    char *share_folder;
    int dir_fd;
    int data_fd;
    int machines_fd;
    struct catalog *catalog;

    /* blob.c */
    struct index blobs_by_name;
    LIST_HEAD(, blob) blobs;
    bool has_unused_blobs;
    struct fiber_signal blobs_removed;

    /* checkpoint.c */
    struct index checkpoints_by_id;
    struct checkpoint_list checkpoints;
    int64_t last_position;

    /* records.c */
    struct index records_by_key;
    TAILQ_HEAD(, entry) records;
    struct fiber_signal record_settled;
    struct fiber_signal record_unsafe; /* one holds a checkpoint that is not durable */

    /* workdir.c */
    STAILQ_HEAD(sweep_list, sweep) sweeps;

    /* events.c */
    STAILQ_HEAD(, pending_event) events;
    size_t event_count;
    int64_t last_sequence;
    int64_t next_events_expiry_ms;
    struct fiber_signal event_added;

    /* import.c */
    LIST_HEAD(, importer) importers;

    /* janitor.c */
    struct fiber_group janitors;
    struct fiber_lock round_lock;
    struct fiber_signal woken;
    struct fiber_signal stopped;
    int64_t last_change_ms;
    bool has_chores;
    bool closing;
};
