/*
 * Takes samples and reports them. Each is one line of JSON on standard output, which belongs to a
 * series of the current row. Lines are held back until meter_flush(), so that whatever carries them
 * away does not run during a measurement.
 */
#pragma once

#include "base/json.h"

/* All are for the whole host, so they cover every process that works on a request. */
enum meter_count {
    METER_CPU_MS,
    METER_PAGE_FAULTS,
    METER_CONTEXT_SWITCHES,
    METER_VM_EXITS, /* this one and the next are of live VMs, and need debugfs */
    METER_GUEST_FAULTS,
    METER_COUNTS,
};

struct meter {
    int64_t counts[METER_COUNTS]; /* -1 if unknown */
    int64_t started_ns;
};

/* Where debugfs may be mounted. */
void meter_init(const char *debug_folder);
void meter_begin_row(const char *row);

/* Waits until the host is idle, so that a sample does not pay for the one before it. */
void meter_settle(void);

struct meter meter_start(void);

/* Records the milliseconds until `ended_ns`, and what has been counted until now. */
void meter_stop(const struct meter *meter, const char *series, int64_t ended_ns);

void meter_record(const char *series, double value);
void meter_record_ns(const char *series, int64_t duration_ns);

/* Writes {"row": ROW, key: value}, and takes over `value`. */
void meter_tell(const char *key, json_object *value);
void meter_flush(void);

/* The number after `label` in a file of /proc or /sys; -1 if there is none. */
int64_t meter_read_number(const char *path, const char *label);
