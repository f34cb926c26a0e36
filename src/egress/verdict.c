/* Judging by a policy. Each question is put to the policy itself, and then to its ceiling. */
#include <string.h>

#include "base/alloc.h"
#include "egress/path.h"
#include "egress/policy.h"

struct request {
    const char *method;
    bool path_is_clear;
    struct egress_path path;
};

static bool is_in(const struct egress_rule *rule, const struct egress_rules *rules)
{
    return rule && rule < rules->items + rules->count;
}

static struct egress_verdict denial(const struct egress_rule *rule, const char *reason)
{
    return (struct egress_verdict){.rule = rule ? rule->text : NULL, .reason = reason};
}

/* Whether the rule is one for this internal address, and not just wide enough to hold it. */
static bool names_address(const struct egress_rule *rule, const struct egress_target *literal)
{
    return rule->kind == EGRESS_RULE_RANGE && egress_rule_covers(rule, literal) &&
           (rule->range.bits == EGRESS_ADDRESS_BITS || egress_range_is_internal(&rule->range));
}

static bool grants(const struct egress_rule *rule, const struct egress_target *target)
{
    if (target->host.is_address && !egress_address_is_public(&target->host.address))
        return names_address(rule, target);
    if (strcmp(target->host.text, EGRESS_HOST_LOOPBACK) == 0 && rule->kind != EGRESS_RULE_NAME)
        return false;
    return egress_rule_covers(rule, target);
}

/* One site often answers on several ports, so a limit on any of a secret's ports counts for all. */
static bool gives_way(const struct egress_policy *policy, const struct egress_rule *implied,
                      const struct egress_host *host)
{
    struct egress_target shared = {.host = *host};

    for (const struct egress_rule *rule = policy->allow.items; is_in(rule, &policy->allow);
         rule++) {
        shared.port = MAX(rule->first_port, implied->first_port);
        if (egress_rule_limits_http(rule) && shared.port <= implied->last_port &&
            grants(rule, &shared))
            return true;
    }
    return false;
}

/* One with no HTTP limits comes first, and an implied one last. */
static const struct egress_rule *best_grant(const struct egress_policy *policy,
                                            const struct egress_target *target)
{
    const struct egress_rule *rule, *best = NULL;

    for (rule = policy->allow.items; is_in(rule, &policy->allow); rule++) {
        if (!grants(rule, target) || (rule->implied && gives_way(policy, rule, &target->host)))
            continue;
        if (!rule->implied && !egress_rule_limits_http(rule))
            return rule;
        if (!best || best->implied)
            best = rule;
    }
    return best;
}

static struct egress_verdict judge_target(const struct egress_policy *policy,
                                          const struct egress_target *target)
{
    const struct egress_rule *rule, *grant = best_grant(policy, target);
    struct egress_verdict verdict = {
        .allowed = grant || policy->allows_all,
        .limits_http = grant && egress_rule_limits_http(grant),
        .rule = grant ? grant->text : NULL,
    };

    for (rule = policy->deny.items; is_in(rule, &policy->deny); rule++) {
        if (!egress_rule_covers(rule, target))
            continue;
        if (!egress_rule_limits_http(rule))
            return denial(rule, NULL);
        verdict.limits_http = verdict.allowed;
    }
    return verdict;
}

/*
 * HTTP limits go by the host that the guest named. So where another name leads to an address, a
 * limited rule for that address cannot be applied: it denies everything, or allows nothing.
 */
static struct egress_verdict judge_address(const struct egress_policy *policy,
                                           const struct egress_target *target,
                                           const struct egress_address *address,
                                           enum egress_origin origin)
{
    const struct egress_target literal = {{.is_address = true, .address = *address}, target->port};
    struct egress_verdict verdict = judge_target(policy, target);
    bool limits_apply = target->host.is_address && verdict.limits_http;
    const struct egress_rule *rule;

    if (!verdict.allowed)
        return verdict;
    for (rule = policy->deny.items; is_in(rule, &policy->deny); rule++)
        if (rule->kind == EGRESS_RULE_RANGE && egress_rule_covers(rule, &literal) &&
            !(limits_apply && egress_rule_limits_http(rule)))
            return denial(rule, NULL);
    if (policy->allows_all || origin == EGRESS_ORIGIN_MAPPED ||
        (origin == EGRESS_ORIGIN_OTHER && egress_address_is_public(address)))
        return verdict;
    for (rule = policy->allow.items; is_in(rule, &policy->allow); rule++)
        if (names_address(rule, &literal) && (limits_apply || !egress_rule_limits_http(rule)))
            return verdict;
    return denial(NULL, "it leads to an internal address, which needs a rule of its own");
}

static bool has_method(const struct egress_rule *rule, const struct request *request)
{
    for (size_t i = 0; i < rule->methods.count; i++)
        if (strcmp(rule->methods.items[i], request->method) == 0)
            return true;
    return rule->methods.count == 0;
}

static bool allows_request(const struct egress_rule *rule, const struct request *request)
{
    bool has_path = rule->paths.count == 0;

    for (size_t i = 0; i < rule->paths.count && request->path_is_clear && !has_path; i++)
        has_path = egress_path_surely_matches(&request->path, rule->paths.items[i]);
    return has_path && has_method(rule, request);
}

static bool denies_request(const struct egress_rule *rule, const struct request *request)
{
    bool has_path = rule->paths.count == 0 || !request->path_is_clear;

    for (size_t i = 0; i < rule->paths.count && !has_path; i++)
        has_path = egress_path_possibly_matches(&request->path, rule->paths.items[i]);
    return has_path && has_method(rule, request);
}

static struct egress_verdict judge_request(const struct egress_policy *policy,
                                           const struct egress_target *target,
                                           const struct request *request)
{
    const char *unclear =
        request->path_is_clear ? NULL : "servers could read its path in different ways";
    struct egress_verdict verdict = judge_target(policy, target);
    const struct egress_rule *rule, *grant = best_grant(policy, target);

    if (!verdict.limits_http)
        return verdict;
    for (rule = policy->deny.items; is_in(rule, &policy->deny); rule++)
        if (egress_rule_covers(rule, target) && denies_request(rule, request))
            return denial(rule, unclear);
    if (!grant || !egress_rule_limits_http(grant))
        return verdict;
    for (rule = policy->allow.items; is_in(rule, &policy->allow); rule++) {
        if (!rule->implied && grants(rule, target) && allows_request(rule, request)) {
            verdict.rule = rule->text;
            return verdict;
        }
    }
    return denial(grant, unclear ? unclear : "no rule allows this method and path");
}

/* The ceiling speaks first, since a change to the sandbox's rules would not help. */
static struct egress_verdict under(struct egress_verdict verdict, struct egress_verdict ceiling)
{
    if (!ceiling.allowed)
        return (struct egress_verdict){.rule = ceiling.rule,
                                       .reason = "it is outside the operator's ceiling"};
    verdict.limits_http |= verdict.allowed && ceiling.limits_http;
    return verdict;
}

struct egress_verdict egress_judge_target(const struct egress_policy *policy,
                                          const struct egress_target *target)
{
    struct egress_verdict verdict = judge_target(policy, target);

    return policy->ceiling ? under(verdict, egress_judge_target(policy->ceiling, target)) : verdict;
}

struct egress_verdict egress_judge_address(const struct egress_policy *policy,
                                           const struct egress_target *target,
                                           const struct egress_address *address,
                                           enum egress_origin origin)
{
    struct egress_verdict verdict = judge_address(policy, target, address, origin);

    if (!policy->ceiling)
        return verdict;
    return under(verdict, egress_judge_address(policy->ceiling, target, address, origin));
}

struct egress_verdict egress_judge_request(const struct egress_policy *policy,
                                           const struct egress_target *target, const char *method,
                                           const char *path)
{
    struct request request = {.method = method};

    request.path_is_clear = egress_path_read(&request.path, path);

    struct egress_verdict verdict = judge_request(policy, target, &request);
    while ((policy = policy->ceiling))
        verdict = under(verdict, judge_request(policy, target, &request));
    return verdict;
}

char *egress_verdict_explain(const struct egress_verdict *verdict)
{
    if (verdict->reason && verdict->rule)
        return alloc_printf("%s (see the rule \"%s\")", verdict->reason, verdict->rule);
    if (verdict->rule)
        return alloc_printf("the rule \"%s\" denies it", verdict->rule);
    return alloc_string(verdict->reason ? verdict->reason : "no rule allows it");
}
