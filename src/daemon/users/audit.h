/* The audit log: who did what, and which hosts were reached. docs/users.md lists its records. */
#pragma once

#include "base/fiber.h"
#include "daemon/users/caller.h"
#include "egress/policy.h"

struct daemon;
struct sandbox;

/* Records on their way to the broker, which gets them in batches. A zeroed one is empty. */
struct audit_queue {
    struct buffer lines;
    int64_t count;
    int64_t lost; /* records that the log has yet to be told of */
    int64_t batch;
    int64_t failed_batches; /* none from this one on has failed */
    struct fiber_lock writing;
    bool has_writer;
};

/* The hosts that were logged for one sandbox in the last minute. A zeroed one is empty. */
struct audit_trail {
    json_object *seen;
    int64_t began_ms;
    int refusals;
};

bool audit_is_on(const struct daemon *daemon);

/* Has the time, and who it is about. `caller` and `sandbox` may be NULL. */
json_object *audit_new_record(const char *action, const struct caller *caller,
                              const struct sandbox *sandbox);

/*
 * Copies the members of a request: "env" without its values, "stdin" as its size, "image" as its
 * name and digest, and each of the rest cut to a bounded size.
 */
void audit_put_request(json_object *record, json_object *request);

/* Both take the record over. The first returns once it is in the log, and the second at once. */
int audit_write(struct daemon *daemon, json_object *record, struct error *err);
void audit_note(struct daemon *daemon, json_object *record);

/* Waits until all that was noted is in the log, or lost. */
void audit_flush(struct daemon *daemon);

/* `address` is NULL if it is not known. Neither of these waits. */
void audit_reached(struct sandbox *sandbox, const struct egress_target *target,
                   const struct egress_address *address);
void audit_refused(struct sandbox *sandbox, const struct egress_target *target);
