/*
 * Counters and histograms, and Prometheus's text format. They belong to the daemon's loop, and
 * start from zero with the process. Give labels only values from a small, fixed set.
 */
#pragma once

#include "base/buffer.h"

enum metric {
    /* Counters */
    METRIC_ERRORS,      /* code */
    METRIC_EVENTS,      /* type */
    METRIC_CONNECTIONS, /* verdict */
    METRIC_RELIEVED,

    /* Histograms */
    METRIC_REQUESTS, /* method, route */
    METRIC_STARTS,   /* kind */
    METRIC_SAVES,
    METRIC_PAUSES,
    METRIC_COUNT,
};

/* A value for each of the metric's labels. One without labels takes NULL. */
#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

void metrics_add(enum metric metric, const char *const *values, uint64_t amount);
void metrics_observe(enum metric metric, const char *const *values, uint64_t duration_ns);

/* Appends all of the above. */
void metrics_render(struct buffer *out);

/* For what is read when it is asked for: a family's heading, and then each of its samples. */
void metrics_put_heading(struct buffer *out, const char *name, const char *type, const char *help);
void metrics_put_sample(struct buffer *out, const char *name, const char *const *labels,
                        const char *const *values, uint64_t value);
