/* Building, copying and encoding policies. verdict.c judges by them. */
#include "egress/policy.h"

#include <string.h>

#include "base/alloc.h"
#include "base/wire.h"

/* A rule is stored as its text. These numbers cross process boundaries. */
enum policy_tag {
    TAG_ALLOW = 1,
    TAG_IMPLIED = 2,
    TAG_DENY = 3,
    TAG_ALLOWS_ALL = 4,
    TAG_CEILING = 5,
};

/* Takes over `rule`. */
static int add_rule(struct egress_rules *rules, struct egress_rule *rule, struct error *err)
{
    for (size_t i = 0; i < rules->count; i++) {
        if (strcmp(rules->items[i].text, rule->text) == 0) {
            rules->items[i].implied &= rule->implied;
            egress_rule_free(rule);
            return 0;
        }
    }
    if (rules->count == EGRESS_MAX_RULES) {
        egress_rule_free(rule);
        return error_set(err, ERROR_INVALID, "a list has at most %d rules", EGRESS_MAX_RULES);
    }
    rules->items = alloc_resize(rules->items, rules->count + 1, sizeof(*rules->items));
    rules->items[rules->count++] = *rule;
    return 0;
}

int egress_rules_add(struct egress_rules *rules, const char *text, struct error *err)
{
    struct egress_rule rule;

    return egress_rule_parse(&rule, text, err) < 0 ? -1 : add_rule(rules, &rule, err);
}

int egress_rules_add_json(struct egress_rules *rules, json_object *value, struct error *err)
{
    struct egress_rule rule;

    return egress_rule_from_json(&rule, value, err) < 0 ? -1 : add_rule(rules, &rule, err);
}

json_object *egress_rules_to_json(const struct egress_rules *rules)
{
    json_object *list = json_object_new_array();

    for (size_t i = 0; i < rules->count; i++)
        if (!rules->items[i].implied)
            json_object_array_add(list, egress_rule_to_json(&rules->items[i]));
    return list;
}

int egress_policy_imply(struct egress_policy *policy, const char *host, struct error *err)
{
    struct egress_rule rule;

    if (egress_rule_parse(&rule, host, err) < 0)
        return -1;
    rule.implied = !egress_rule_limits_http(&rule);
    return add_rule(&policy->allow, &rule, err);
}

static void encode_level(const struct egress_policy *policy, struct buffer *record)
{
    for (size_t i = 0; i < policy->allow.count; i++)
        wire_put_string(record, policy->allow.items[i].implied ? TAG_IMPLIED : TAG_ALLOW,
                        policy->allow.items[i].text);
    for (size_t i = 0; i < policy->deny.count; i++)
        wire_put_string(record, TAG_DENY, policy->deny.items[i].text);
    wire_put_u64(record, TAG_ALLOWS_ALL, policy->allows_all);
}

void egress_policy_encode(const struct egress_policy *policy, struct buffer *record)
{
    encode_level(policy, record);
    for (const struct egress_policy *level = policy->ceiling; level; level = level->ceiling) {
        size_t begun = wire_begin(record, TAG_CEILING);

        encode_level(level, record);
        wire_end(record, begun);
    }
}

static int decode_rule(struct egress_policy *policy, const struct wire_field *field,
                       struct error *err)
{
    const char *text = wire_as_string(field->value);

    if (!text)
        return error_set(err, ERROR_INVALID, "a rule of the network policy is malformed");
    if (field->tag == TAG_IMPLIED)
        return egress_policy_imply(policy, text, err);
    return egress_rules_add(field->tag == TAG_DENY ? &policy->deny : &policy->allow, text, err);
}

/* A deny rule that cannot be read must not be passed over, so any damage is an error. */
static int decode_level(struct egress_policy *policy, struct bytes record, struct error *err)
{
    struct wire_field field;

    if (!wire_is_valid(record))
        return error_set(err, ERROR_INVALID, "the network policy is cut short");
    policy->allows_all = wire_u64(record, TAG_ALLOWS_ALL, false);
    for (size_t rules = 0; wire_next(&record, &field);) {
        if (field.tag != TAG_ALLOW && field.tag != TAG_IMPLIED && field.tag != TAG_DENY)
            continue;
        /* Repeats take time but no room, so the lists' own limits would never stop them. */
        if (++rules > (size_t)2 * EGRESS_MAX_RULES)
            return error_set(err, ERROR_INVALID, "the network policy has too many rules");
        if (decode_rule(policy, &field, err) < 0)
            return -1;
    }
    return 0;
}

int egress_policy_decode(struct egress_policy *policy, struct bytes record, struct error *err)
{
    AUTO_POLICY struct egress_policy decoded = {0};
    struct egress_policy *top = &decoded;
    struct wire_field field;

    if (decode_level(&decoded, record, err) < 0)
        return -1;
    for (size_t ceilings = 0; wire_next(&record, &field);) {
        if (field.tag != TAG_CEILING)
            continue;
        if (++ceilings > EGRESS_MAX_CEILINGS)
            return error_set(err, ERROR_INVALID, "the network policy has too many ceilings");
        top = top->ceiling = NEW(struct egress_policy);
        if (decode_level(top, field.value, err) < 0)
            return -1;
    }
    *policy = decoded;
    decoded = (struct egress_policy){0};
    return 0;
}

static void free_rules(struct egress_rules *rules)
{
    for (size_t i = 0; i < rules->count; i++)
        egress_rule_free(&rules->items[i]);
    free(rules->items);
}

static void drop_ceiling(struct egress_policy *policy)
{
    if (!policy->ceiling)
        return;
    egress_policy_free(policy->ceiling);
    free(TAKE(policy->ceiling));
}

void egress_policy_free(struct egress_policy *policy)
{
    drop_ceiling(policy);
    free_rules(&policy->allow);
    free_rules(&policy->deny);
    *policy = (struct egress_policy){0};
}

void egress_policy_set_ceiling(struct egress_policy *policy, const struct egress_policy *ceiling)
{
    AUTO_BUFFER struct buffer record = {0};
    struct error err;

    encode_level(ceiling, &record);
    drop_ceiling(policy);
    policy->ceiling = NEW(struct egress_policy);
    if (decode_level(policy->ceiling, buffer_bytes(&record), &err) < 0)
        abort(); /* a rule's own text always parses */
}

void egress_policy_add_ceiling(struct egress_policy *policy, const struct egress_policy *ceiling)
{
    if (ceiling->allow.count == 0 && ceiling->deny.count == 0)
        return;
    while (policy->ceiling)
        policy = policy->ceiling;
    egress_policy_set_ceiling(policy, ceiling);
    policy->ceiling->allows_all = ceiling->allow.count == 0;
}

/* Any two rules' hosts are apart, or else one holds the other's. */
static bool holds_hosts(const struct egress_rule *outer, const struct egress_rule *inner)
{
    switch (outer->kind) {
    case EGRESS_RULE_NAME:
        return inner->kind == EGRESS_RULE_NAME && strcmp(inner->name, outer->name) == 0;
    case EGRESS_RULE_WILDCARD:
        return inner->name &&
               (egress_name_is_below(inner->name, outer->name) ||
                (inner->kind == EGRESS_RULE_WILDCARD && strcmp(inner->name, outer->name) == 0));
    case EGRESS_RULE_RANGE:
        return inner->kind == EGRESS_RULE_RANGE && inner->range.bits >= outer->range.bits &&
               egress_range_contains(&outer->range, &inner->range.first);
    case EGRESS_RULE_PUBLIC:
        if (inner->kind == EGRESS_RULE_RANGE)
            return !egress_range_is_internal(&inner->range);
        return !inner->name || strcmp(inner->name, EGRESS_HOST_LOOPBACK) != 0;
    }
    return false;
}

static bool leaves_some_of(const struct egress_policy *ceiling, const struct egress_rule *rule)
{
    for (size_t i = 0; i < ceiling->deny.count; i++) {
        const struct egress_rule *deny = &ceiling->deny.items[i];

        if (!egress_rule_limits_http(deny) && holds_hosts(deny, rule) &&
            deny->first_port <= rule->first_port && deny->last_port >= rule->last_port)
            return false;
    }
    for (size_t i = 0; i < ceiling->allow.count; i++) {
        const struct egress_rule *allow = &ceiling->allow.items[i];

        if ((holds_hosts(allow, rule) || holds_hosts(rule, allow)) &&
            allow->first_port <= rule->last_port && allow->last_port >= rule->first_port)
            return true;
    }
    return ceiling->allows_all;
}

int egress_policy_check_ceiling(const struct egress_policy *policy, struct error *err)
{
    for (const struct egress_policy *level = policy->ceiling; level; level = level->ceiling)
        for (size_t i = 0; i < policy->allow.count; i++)
            if (!leaves_some_of(level, &policy->allow.items[i]))
                return error_set(
                    err, ERROR_DENIED,
                    "the rule \"%s\" is outside the ceiling that the operator has set on "
                    "network access",
                    policy->allow.items[i].text);
    return 0;
}
