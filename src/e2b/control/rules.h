/*
 * Translates E2B's network settings into a policy of Hutch's. In E2B all is allowed that is not
 * denied, and an allow entry beats a deny entry. In Hutch it is the other way round, on both
 * counts.
 */
#pragma once

#include "base/json.h"

struct e2b_egress {
    json_object *allow_out; /* arrays of strings, or NULL */
    json_object *deny_out;
    bool denies_all; /* allow_internet_access is false */
};

/* Returns {"allow": [...], "deny": [...]}, where "*" comes first if it is allowed. */
json_object *e2b_rules_translate(const struct e2b_egress *egress, struct error *err);

/* Whether such a policy allows a host, by its name. */
bool e2b_rules_allow(json_object *policy, const char *host);
