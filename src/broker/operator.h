/*
 * The operator's side of the real host: its accounts, the policy program and the audit log. Like
 * the rest of the broker, these run in hutchd's fibers, and link.h reaches them from an emulated
 * host.
 */
#pragma once

#include "config/users.h"

enum {
    BROKER_MAX_JUDGES = 128,
    BROKER_MAX_REASON = 400,
};

/* accounts_find(), off the loop. */
int broker_find_account(const char *text, owner_id *owner, struct error *err);

/*
 * Runs the policy program with `question` as its input. Only "allow" from a program that then exits
 * with 0 in time succeeds. "deny" is ERROR_DENIED with the program's reason, which may be empty;
 * any other code means that the program failed.
 */
int broker_judge(const struct policy_config *config, struct bytes question, struct error *err);

/*
 * Adds records, a JSON object on each line, to the audit log. Each gets "user", the name of its
 * "uid". The first waits for a worker thread, and the second blocks.
 */
int broker_audit(const struct audit_config *config, struct bytes lines, struct error *err);
int broker_audit_now(const struct audit_config *config, struct bytes lines, struct error *err);
