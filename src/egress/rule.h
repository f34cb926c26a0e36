/*
 * One rule of a network policy. As text it is "[METHOD,... ]HOST[:PORTS][ /PATH ...]":
 *
 *     example.com   *.example.com:443   192.0.2.0/24:8000-8999   [2001:db8::/32]:22   *
 *     GET,HEAD example.com:443 /simple/six/ /packages/six-*
 *
 * "*" is the public internet, and no port means every port. As JSON, a rule is such a string, or an
 * object with "host" and any of "port" (a number or "FIRST-LAST"), "methods" and "paths".
 */
#pragma once

#include "base/json.h"
#include "egress/host.h"

enum {
    EGRESS_MAX_RULE_TEXT = 64 * KIB
};

enum egress_rule_kind {
    EGRESS_RULE_NAME,
    EGRESS_RULE_WILDCARD, /* the names below `name`, at any depth */
    EGRESS_RULE_RANGE,
    EGRESS_RULE_PUBLIC,
};

struct egress_words {
    char **items;
    size_t count;
};

/* Owns its strings. */
struct egress_rule {
    char *text; /* normalised; it parses to the same rule */
    enum egress_rule_kind kind;
    char *name;
    struct egress_range range;
    uint16_t first_port, last_port;
    struct egress_words methods, paths; /* none means any */

    /* It comes with a secret, and gives way where an allow rule limits the host's HTTP. */
    bool implied;
};

/* Failures are ERROR_INVALID, and leave nothing to free. */
int egress_rule_parse(struct egress_rule *rule, const char *text, struct error *err);
int egress_rule_from_json(struct egress_rule *rule, json_object *value, struct error *err);
void egress_rule_free(struct egress_rule *rule);

/* A string, or an object if it limits HTTP. */
json_object *egress_rule_to_json(const struct egress_rule *rule);

bool egress_rule_limits_http(const struct egress_rule *rule);

/* Whether its host and ports take in the target. Whether that is internal is the policy's care. */
bool egress_rule_covers(const struct egress_rule *rule, const struct egress_target *target);
