/* Counting what each owner's sandboxes use, and reporting it beside the owner's quota. */
#pragma once

#include "base/id.h"
#include "daemon/daemon.h"

struct sandbox;

/* How far a sandbox's use has been counted. A zeroed one is new. */
struct meter {
    int64_t read_ms;
    struct id machine;
    uint64_t cpu_ms; /* of that machine's VMM */
};

/* The first loads the totals, and from then on stores them every minute, until the second. */
void usage_start(struct daemon *daemon);
void usage_stop(struct daemon *daemon);

void usage_add(const struct sandbox *sandbox, enum total total, uint64_t amount);

/* Counts its use up to now. Call it before its state, machine or shape changes. It does not wait.
 */
void usage_read_meter(struct sandbox *sandbox);

/* An array of the owners that the caller may see, as the API shows them. */
json_object *usage_report(struct daemon *daemon, const struct caller *caller, struct error *err);
