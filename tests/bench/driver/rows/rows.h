/*
 * The measurements. A row records series of samples (meter.h), which tests/bench/rows.py names and
 * compares. It leaves no box behind, and sets Hutch's pool to the size that it needs.
 */
#pragma once

#include "../meter.h"
#include "../platforms/platforms.h"

enum {
    BENCH_MAX_PLATFORMS = 8
};

/* Hutch comes first in each. */
struct field {
    struct platform *each[BENCH_MAX_PLATFORMS];
    size_t count;
};

struct bench {
    struct hutch *hutch;
    struct field microvms;   /* with Firecracker */
    struct field containers; /* with the container runtimes */
    const char *folder;      /* on the filesystem of the daemon's state */
    const char *vmm_path;
    const char *gateway_path;
    const char *native_guest_path;
    json_object *static_image; /* from tests/bench/static.py */
    json_object *batch;        /* from tests/bench/batch.py */

    size_t samples;
    size_t size; /* of what the row varies: MiB, sandboxes or children */
};

typedef int row_function(const struct bench *bench, struct error *err);

row_function row_hit, row_static, row_miss, row_sustained; /* start.c */
row_function row_fork, row_fan, row_checkpoint, row_pause; /* save.c */
row_function row_memory, row_scale;                        /* density.c */
row_function row_transfer;
row_function row_batch;
row_function row_native;
row_function row_gateway;

/* Records the time that write() takes to put `size` bytes into a new file in `folder`. */
int record_plain_write(const char *series, const char *folder, size_t size, struct error *err);

/* Bytes that no platform can elide or compress. The caller frees them. */
uint8_t *new_noise(size_t size);
