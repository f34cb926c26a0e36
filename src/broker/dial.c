/* From a host and a policy to a connection. */
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/text.h"
#include "broker/addresses.h"
#include "broker/broker.h"
#include "broker/proxy.h"

struct errand {
    const struct network_config *config;
    const struct egress_policy *policy;
    struct dial *dial;
    int64_t deadline;
};

static int deny(struct dial *dial, const struct egress_verdict *verdict, struct error *err)
{
    AUTO_FREE char *why = egress_verdict_explain(verdict);

    TEXT_COPY(dial->rule, verdict->rule);
    return error_set(err, ERROR_DENIED, "%s", why);
}

static enum egress_origin origin_of(const struct egress_address *address)
{
    return addresses_is_own(address) ? EGRESS_ORIGIN_OWN : EGRESS_ORIGIN_OTHER;
}

/*
 * This host's services would take the connection for one from the daemon's user. So for other
 * users' sandboxes a rule is not enough, however it spells the address.
 */
static struct egress_verdict judge(const struct errand *errand,
                                   const struct egress_address *address, enum egress_origin origin,
                                   bool needs_consent)
{
    const struct dial *dial = errand->dial;
    struct egress_verdict verdict =
        egress_judge_address(errand->policy, &dial->target, address, origin);

    if (verdict.allowed && needs_consent && !dial->by_operator &&
        !network_config_opens_port(errand->config, dial->target.port))
        return (struct egress_verdict){
            .reason = "the operator has not opened this port of the host, with host_port"};
    return verdict;
}

static int connect_directly(const struct errand *errand, const struct addresses *addresses,
                            uint16_t port, struct error *err)
{
    int fd = addresses_connect(addresses, port, errand->deadline, &errand->dial->address, err);

    return fd < 0 ? error_wrap(err, "connecting to %s", errand->dial->target.host.text) : fd;
}

static int connect_by_proxy(const struct errand *errand, const struct addresses *addresses,
                            struct error *err)
{
    struct dial *dial = errand->dial;
    char text[INET6_ADDRSTRLEN];
    int fd = -1;

    for (size_t i = 0; i < addresses->count && fd < 0; i++) {
        int64_t share_ms = (errand->deadline - clock_now_ms()) / (i + 1 < addresses->count ? 2 : 1);

        dial->address = addresses->items[i];
        fd = proxy_connect(errand->config, egress_address_format(&dial->address, text),
                           dial->target.port, clock_deadline(share_ms), err);
    }
    return fd;
}

/* Drops those that are denied, and fails if that is all of them. */
static int sift(const struct errand *errand, struct addresses *addresses, bool is_mapped,
                struct error *err)
{
    bool names_host = strcmp(errand->dial->target.host.text, EGRESS_HOST_LOOPBACK) == 0;
    struct egress_verdict denial = {0};
    size_t kept = 0;

    for (size_t i = 0; i < addresses->count; i++) {
        const struct egress_address *address = &addresses->items[i];
        enum egress_origin origin = is_mapped ? EGRESS_ORIGIN_MAPPED : origin_of(address);
        struct egress_verdict verdict =
            judge(errand, address, origin, names_host || origin == EGRESS_ORIGIN_OWN);

        if (verdict.allowed)
            addresses->items[kept++] = *address;
        else
            denial = verdict;
    }
    addresses->count = kept;
    return kept > 0 ? 0 : deny(errand->dial, &denial, err);
}

static int dial_mapped(const struct errand *errand, struct addresses *addresses, uint16_t port,
                       struct error *err)
{
    errand->dial->origin = EGRESS_ORIGIN_MAPPED;
    if (sift(errand, addresses, true, err) < 0)
        return -1;
    return connect_directly(errand, addresses, port ? port : errand->dial->target.port, err);
}

static int dial_loopback(const struct errand *errand, struct error *err)
{
    struct addresses addresses = {.count = 2};

    egress_address_parse(&addresses.items[0], "127.0.0.1");
    egress_address_parse(&addresses.items[1], "::1");
    return dial_mapped(errand, &addresses, 0, err);
}

static int dial_resolved(const struct errand *errand, struct error *err)
{
    struct dial *dial = errand->dial;
    struct addresses found;

    if (addresses_resolve(&found, errand->config, &dial->target.host, errand->deadline, err) < 0 ||
        sift(errand, &found, false, err) < 0)
        return -1;

    int fd = errand->config->proxy.port ? connect_by_proxy(errand, &found, err)
                                        : connect_directly(errand, &found, dial->target.port, err);
    dial->origin = origin_of(&dial->address);
    return fd;
}

int broker_dial(const struct network_config *config, struct dial *dial, struct error *err)
{
    const struct egress_target *target = &dial->target;
    const struct host_mapping *mapping = network_config_find_mapping(config, target);
    AUTO_POLICY struct egress_policy policy = {0};
    const struct errand errand = {config, &policy, dial, clock_deadline(BROKER_DIAL_TIMEOUT_MS)};

    if (egress_policy_decode(&policy, dial->policy, err) < 0)
        return -1;
    network_config_limit(config, &policy);
    egress_policy_add_ceiling(&policy, &dial->ceiling);

    struct egress_verdict verdict = egress_judge_target(&policy, target);
    if (!verdict.allowed)
        return deny(dial, &verdict, err);

    dial->has_address = true;
    if (strcmp(target->host.text, EGRESS_HOST_LOOPBACK) == 0)
        return dial_loopback(&errand, err);
    if (mapping)
        return dial_mapped(&errand, &(struct addresses){{mapping->address}, 1}, mapping->port, err);
    if (!config->proxy.port || !config->proxy_resolves || target->host.is_address)
        return dial_resolved(&errand, err);

    dial->has_address = false;
    return proxy_connect(config, target->host.text, target->port, errand.deadline, err);
}
