#include "config/registry.h"

#include <string.h>

#include "config/network.h"

enum {
    HTTPS_PORT = 443,
    IPV4_FIRST_BYTE = 12,
    IPV4_LOOPBACK_NET = 127,
};

static int add_rule(struct egress_rules *rules, const char *value, struct error *err)
{
    if (strpbrk(value, " \t"))
        return error_set(err, ERROR_INVALID, "expected one HOST or HOST:PORT on each line");
    return egress_rules_add(rules, value, err);
}

int registry_config_allow(struct network_config *config, const char *value, struct error *err)
{
    return add_rule(&config->registry.allowed, value, err);
}

int registry_config_private(struct network_config *config, const char *value, struct error *err)
{
    struct egress_rules *rules = &config->registry.internal;

    if (add_rule(rules, value, err) < 0)
        return -1;

    const struct egress_rule *rule = &rules->items[rules->count - 1];
    if (rule->kind != EGRESS_RULE_RANGE ||
        (rule->range.bits < EGRESS_ADDRESS_BITS && !egress_range_is_internal(&rule->range)))
        return error_set(err, ERROR_INVALID,
                         "\"%s\" is not an address or a private range, such as 127.0.0.1:5000 or "
                         "10.1.0.0/16",
                         value);
    return 0;
}

int registry_config_insecure(struct network_config *config, const char *value, struct error *err)
{
    return add_rule(&config->registry.insecure, value, err);
}

void registry_config_free(struct registry_config *config)
{
    egress_policy_free(&(struct egress_policy){.allow = config->allowed});
    egress_policy_free(&(struct egress_policy){.allow = config->internal});
    egress_policy_free(&(struct egress_policy){.allow = config->insecure});
}

static bool any_covers(const struct egress_rules *rules, const struct egress_target *target)
{
    for (size_t i = 0; i < rules->count; i++)
        if (rules->items[i].kind == EGRESS_RULE_PUBLIC ||
            egress_rule_covers(&rules->items[i], target))
            return true;
    return false;
}

bool registry_is_loopback(const struct egress_address *address)
{
    return egress_address_is_ipv4(address)
               ? address->bytes[IPV4_FIRST_BYTE] == IPV4_LOOPBACK_NET
               : memcmp(address->bytes, &in6addr_loopback, sizeof(address->bytes)) == 0;
}

int registry_refuse_address(const struct egress_target *target, struct error *err)
{
    const char *host = target->host.text;

    return error_set(err, ERROR_DENIED,
                     "%s:%u is at a private address, to which the operator must consent with "
                     "\"private = %s:%u\" under [registry] in the daemon's config",
                     host, target->port, target->host.is_address ? host : "ADDRESS", target->port);
}

int registry_config_judge(const struct registry_config *config, enum registry_use use,
                          const struct reference *reference, struct egress_target *target,
                          struct error *err)
{
    const char *registry = reference->registry[0] ? reference->registry : DEFAULT_REGISTRY;

    if (use == REGISTRY_PULL ? !config->pulls : !config->pushes)
        return error_set(err, ERROR_DENIED, "the operator has switched %s off",
                         use == REGISTRY_PULL ? "pulls" : "pushes");
    if (egress_target_parse(target, registry, err) < 0)
        return -1;
    if (target->port == 0)
        target->port = HTTPS_PORT;

    bool is_allowed = config->allowed.count == 0 || any_covers(&config->allowed, target);
    if (strcmp(target->host.text, "localhost") == 0)
        egress_host_parse(&target->host, "127.0.0.1", err);
    if (!is_allowed && !any_covers(&config->allowed, target))
        return error_set(err, ERROR_DENIED, "the operator does not allow the registry \"%s\"",
                         registry);
    if (target->host.is_address && !egress_address_is_public(&target->host.address) &&
        !any_covers(&config->internal, target))
        return registry_refuse_address(target, err);
    return 0;
}

bool registry_config_is_insecure(const struct registry_config *config,
                                 const struct egress_target *target)
{
    return (target->host.is_address && registry_is_loopback(&target->host.address)) ||
           any_covers(&config->insecure, target);
}

void registry_config_encode_reach(const struct registry_config *config, struct buffer *policy)
{
    AUTO_POLICY struct egress_policy reach = {0};
    struct error ignored;

    egress_rules_add(&reach.allow, "*", &ignored);
    for (size_t i = 0; i < config->internal.count; i++)
        egress_rules_add(&reach.allow, config->internal.items[i].text, &ignored);
    egress_policy_encode(&reach, policy);
}
