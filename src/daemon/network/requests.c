/* What a gateway may ask for. It is judged as if the guest itself were asking. */
#include "base/alloc.h"
#include "base/fd.h"
#include "daemon/network/conversation.h"

struct dialing {
    struct gateway *gateway;
    uint64_t id;
    struct egress_target target;
};

/* With no `failure`, it is GATEWAY_DONE. */
static void answer(struct gateway *gateway, uint64_t id, struct buffer *record, int fd,
                   const struct error *failure)
{
    wire_put_u64(record, GATEWAY_TAG_ID, id);
    if (failure) {
        wire_put_u64(record, GATEWAY_TAG_ERROR_CODE, failure->code);
        wire_put_string(record, GATEWAY_TAG_ERROR_MESSAGE, failure->message);
    }
    gateway_send(gateway, failure ? GATEWAY_FAILED : GATEWAY_DONE, buffer_bytes(record), fd);
}

static int read_target(struct egress_target *target, struct bytes request, uint64_t port,
                       struct error *err)
{
    return egress_target_set(target, wire_string(request, GATEWAY_TAG_HOST), port, err);
}

static int dial_for(const struct gateway *gateway, struct dial *dial, struct error *err)
{
    const struct outside *outside = &gateway->sandbox->daemon->outside;
    const struct grant_scope scope = outside_scope(outside, gateway->sandbox->owner);
    AUTO_BUFFER struct buffer policy = {0};

    egress_policy_encode(&gateway->policy, &policy);
    dial->policy = buffer_bytes(&policy);
    dial->by_operator = scope.by_operator;
    dial->owner = scope.owner;
    dial->ceiling = scope.ceiling;

    AUTO_FD int fd = outside_dial(outside, dial, err);
    dial->policy = (struct bytes){0};
    if (fd < 0)
        return -1;

    /* Here, and not from the gateway's reports, which it could leave out. */
    audit_reached(gateway->sandbox, &dial->target, dial->has_address ? &dial->address : NULL);
    usage_add(gateway->sandbox, TOTAL_CONNECTIONS, 1);

    struct egress_verdict verdict =
        dial->has_address
            ? egress_judge_address(&gateway->policy, &dial->target, &dial->address, dial->origin)
            : egress_judge_target(&gateway->policy, &dial->target);
    if (!verdict.allowed)
        return error_set(err, ERROR_DENIED, "the policy changed while it was connecting");
    return fd_take(&fd);
}

static void run_dial(void *argument)
{
    AUTO_FREE struct dialing *dialing = argument;
    AUTO_GATEWAY struct gateway *gateway = dialing->gateway;
    AUTO_BUFFER struct buffer record = {0};
    struct dial dial = {.target = dialing->target};
    struct error err;
    AUTO_FD int fd = dial_for(gateway, &dial, &err);

    if (dial.rule[0])
        wire_put_string(&record, GATEWAY_TAG_RULE, dial.rule);
    if (fd >= 0 && dial.has_address) {
        wire_put(&record, GATEWAY_TAG_ADDRESS, &dial.address, sizeof(dial.address));
        wire_put_u64(&record, GATEWAY_TAG_ORIGIN, dial.origin);
    }
    answer(gateway, dialing->id, &record, fd, fd < 0 ? &err : NULL);
    gateway->dials--;
}

static int check_room(const struct gateway *gateway, struct error *err)
{
    uint32_t limit = gateway->sandbox->daemon->config->network.max_connections;

    if (gateway->machine->dead)
        return error_set(err, ERROR_CONFLICT, "the sandbox has stopped");
    if (gateway->dials >= limit)
        return error_set(err, ERROR_CAPACITY, "%u connections are being made already", limit);
    return 0;
}

void gateway_answer_dial(struct gateway *gateway, struct bytes request)
{
    AUTO_FREE struct dialing *dialing = NEW(struct dialing);
    AUTO_BUFFER struct buffer record = {0};
    struct error err;

    dialing->id = wire_u64(request, GATEWAY_TAG_ID, 0);
    if (read_target(&dialing->target, request, wire_u64(request, GATEWAY_TAG_PORT, 0), &err) < 0 ||
        check_room(gateway, &err) < 0) {
        answer(gateway, dialing->id, &record, -1, &err);
        return;
    }
    dialing->gateway = gateway_hold(gateway);
    gateway->dials++;
    fiber_spawn(run_dial, TAKE(dialing));
}

static bool allows_some_port(const struct egress_policy *policy, struct egress_target *target)
{
    for (size_t i = 0; i < policy->allow.count; i++) {
        target->port = policy->allow.items[i].last_port;
        if (egress_rule_covers(&policy->allow.items[i], target))
            return true;
    }
    return false;
}

static int certify(struct gateway *gateway, struct bytes request, struct buffer *leaf,
                   struct error *err)
{
    struct egress_target target;

    if (read_target(&target, request, 1, err) < 0)
        return -1;
    if (!allows_some_port(&gateway->policy, &target))
        return error_set(err, ERROR_DENIED, "no rule allows %s", target.host.text);

    const struct egress_authority *authority =
        outside_authority(&gateway->sandbox->daemon->outside, err);
    return authority ? egress_authority_issue(authority, &target.host, leaf, err) : -1;
}

void gateway_answer_certify(struct gateway *gateway, struct bytes request)
{
    AUTO_BUFFER struct buffer leaf = {0};
    AUTO_BUFFER struct buffer record = {0};
    struct error err;
    int result = certify(gateway, request, &leaf, &err);

    if (result == 0)
        wire_put(&record, GATEWAY_TAG_CERTIFICATE, leaf.data, leaf.size);
    answer(gateway, wire_u64(request, GATEWAY_TAG_ID, 0), &record, -1, result < 0 ? &err : NULL);
}
