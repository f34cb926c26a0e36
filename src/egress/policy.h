/*
 * A sandbox's network policy, and its verdicts. The gateway and the broker both judge by it.
 *
 * What no rule allows is denied, and a deny rule beats any allow rule. A zeroed policy allows
 * nothing. A policy may have a ceiling, and that another, which must all allow a thing too.
 */
#pragma once

#include "egress/rule.h"

#define AUTO_POLICY AUTO(egress_policy_free)

enum {
    EGRESS_MAX_RULES = 1024,
    EGRESS_MAX_CEILINGS = 2, /* the operator's on all, and that on the owner */
};

struct egress_rules {
    struct egress_rule *items;
    size_t count;
};

/* Owns its rules and its ceiling. */
struct egress_policy {
    struct egress_rules allow, deny;
    bool allows_all; /* for a ceiling that has only deny rules */
    struct egress_policy *ceiling;
};

/* Where an address came from. These numbers cross process boundaries. */
enum egress_origin {
    EGRESS_ORIGIN_OTHER,  /* the resolver or the guest */
    EGRESS_ORIGIN_OWN,    /* likewise, and it is one of this host's own */
    EGRESS_ORIGIN_MAPPED, /* the operator's host mapping, or EGRESS_HOST_LOOPBACK */
};

/* Its strings last as long as the policy. */
struct egress_verdict {
    bool allowed;
    bool limits_http;   /* allowed only for HTTP requests that egress_judge_request() allows */
    const char *rule;   /* the text of the rule that decided, or NULL */
    const char *reason; /* for a denial that is more than a missing or a deny rule; else NULL */
};

/* A rule that is there already is not added again. */
int egress_rules_add(struct egress_rules *rules, const char *text, struct error *err);
int egress_rules_add_json(struct egress_rules *rules, json_object *value, struct error *err);

/* An array, without the implied rules. */
json_object *egress_rules_to_json(const struct egress_rules *rules);

/* Allows a secret's "HOST[:PORT]", by an implied rule. */
int egress_policy_imply(struct egress_policy *policy, const char *host, struct error *err);

/* Keeps a copy of `ceiling`, in place of all that it had. */
void egress_policy_set_ceiling(struct egress_policy *policy, const struct egress_policy *ceiling);

/* Keeps a copy of another one, unless it has no rules. Without allow rules it only denies. */
void egress_policy_add_ceiling(struct egress_policy *policy, const struct egress_policy *ceiling);

/* ERROR_DENIED names an allow rule of which the ceiling leaves nothing. Others are just narrowed.
 */
int egress_policy_check_ceiling(const struct egress_policy *policy, struct error *err);

/* A record (base/wire.h), ceiling included. Decoding trusts nothing, and fills a zeroed policy. */
void egress_policy_encode(const struct egress_policy *policy, struct buffer *record);
int egress_policy_decode(struct egress_policy *policy, struct bytes record, struct error *err);
void egress_policy_free(struct egress_policy *policy);

/* The verdict before any look-up. A name that it denies must not be resolved. */
struct egress_verdict egress_judge_target(const struct egress_policy *policy,
                                          const struct egress_target *target);

/* The whole verdict on reaching the target at one address. Call it for a literal address too. */
struct egress_verdict egress_judge_address(const struct egress_policy *policy,
                                           const struct egress_target *target,
                                           const struct egress_address *address,
                                           enum egress_origin origin);

/* `path` is the request's target as it was sent, query included. */
struct egress_verdict egress_judge_request(const struct egress_policy *policy,
                                           const struct egress_target *target, const char *method,
                                           const char *path);

/* Why it was denied, as a phrase such as `the rule "*.example.com" denies it`. Free it. */
char *egress_verdict_explain(const struct egress_verdict *verdict);
