#include "daemon/network/traffic.h"

#include <string.h>

#include "base/alloc.h"
#include "base/wire.h"
#include "daemon/network/gateway.h"
#include "hutch/gateway_protocol.h"

enum {
    LONGEST_TEXT = 512
};

static const char *const verdict_names[] = {
    [GATEWAY_VERDICT_ALLOWED] = "allowed",
    [GATEWAY_VERDICT_DENIED] = "denied",
    [GATEWAY_VERDICT_FAILED] = "failed",
    [GATEWAY_VERDICT_REVOKED] = "revoked",
};

static void put_text(json_object *fields, const char *key, struct bytes event, uint16_t tag)
{
    const char *text = wire_string(event, tag);

    json_put(fields, key,
             text && *text
                 ? json_new_text((struct bytes){(const uint8_t *)text, strnlen(text, LONGEST_TEXT)})
                 : NULL);
}

static void put_number(json_object *fields, const char *key, struct bytes event, uint16_t tag)
{
    json_put_int(fields, key, (int64_t)MIN(wire_u64(event, tag, 0), INT64_MAX));
}

/* The narrowest rule that would have allowed it, or NULL if no rule would. */
static char *rule_for(const struct egress_target *target, json_object *fields)
{
    const char *host = target->host.text;
    const char *method = json_get_string(fields, "method");
    const char *path = json_get_string(fields, "path");
    AUTO_FREE char *place = strchr(host, ':') ? alloc_printf("[%s]:%u", host, target->port)
                                              : alloc_printf("%s:%u", host, target->port);

    if (json_get_string(fields, "rule") || json_get_string(fields, "reason"))
        return NULL;
    if (!method || !path)
        return TAKE(place);

    /* The guest chose these, and must not get more into the advice than it asked for. */
    return strpbrk(path, "* ") || strpbrk(method, "*, ")
               ? NULL
               : alloc_printf("%s %s %s", method, place, path);
}

static void remember_denial(struct traffic *traffic, const struct egress_target *target,
                            json_object *fields)
{
    AUTO_FREE char *rule = rule_for(target, fields);
    AUTO_FREE char *key = alloc_printf("%s %s", target->host.text, rule ? rule : "");
    json_object *denial = json_object_new_object();

    if (!traffic->denials)
        traffic->denials = json_object_new_object();
    json_put_string(denial, "host", target->host.text);
    json_put_string(denial, "rule", rule);
    json_put_int(denial, "number", ++traffic->denied);
    json_object_object_del(traffic->denials, key);
    json_put(traffic->denials, key, denial);
    if (json_object_object_length(traffic->denials) > TRAFFIC_MAX_DENIALS)
        json_object_object_del(traffic->denials,
                               lh_entry_k(json_object_get_object(traffic->denials)->head));
}

void traffic_report(struct sandbox *sandbox, struct bytes event)
{
    uint64_t verdict = wire_u64(event, GATEWAY_TAG_VERDICT, 0);
    uint64_t port = wire_u64(event, GATEWAY_TAG_PORT, 0);
    struct egress_target target;
    struct error ignored;
    json_object *fields;

    if (wire_u64(event, GATEWAY_TAG_DROPPED, 0) > 0) {
        fields = json_object_new_object();
        put_number(fields, "count", event, GATEWAY_TAG_DROPPED);
        sandbox_event(sandbox, "connections_unlogged", fields);
    }
    if (verdict >= ARRAY_SIZE(verdict_names) || !verdict_names[verdict])
        return;

    bool is_named =
        egress_target_set(&target, wire_string(event, GATEWAY_TAG_HOST), port, &ignored) == 0;
    fields = json_object_new_object();
    json_put_string(fields, "host", is_named ? target.host.text : NULL);
    json_put_int(fields, "port", is_named ? target.port : 0);
    json_put_string(fields, "verdict", verdict_names[verdict]);
    put_text(fields, "rule", event, GATEWAY_TAG_RULE);
    put_text(fields, "reason", event, GATEWAY_TAG_REASON);
    put_text(fields, "method", event, GATEWAY_TAG_METHOD);
    put_text(fields, "path", event, GATEWAY_TAG_PATH);
    put_text(fields, "secret", event, GATEWAY_TAG_SECRET);
    put_number(fields, "sent_bytes", event, GATEWAY_TAG_SENT);
    put_number(fields, "received_bytes", event, GATEWAY_TAG_RECEIVED);
    put_number(fields, "duration_ms", event, GATEWAY_TAG_DURATION_MS);
    if (is_named && verdict == GATEWAY_VERDICT_DENIED)
        remember_denial(&sandbox->traffic, &target, fields);
    sandbox_event(sandbox, "connection", fields);
}

static void add_once(json_object *list, const char *text)
{
    for (size_t i = 0; i < json_length(list); i++)
        if (strcmp(json_object_get_string(json_object_array_get_idx(list, i)), text) == 0)
            return;
    json_object_array_add(list, json_object_new_string(text));
}

static bool could_be_granted(const struct sandbox *sandbox, const char *rule)
{
    const struct grant_scope scope = outside_scope(&sandbox->daemon->outside, sandbox->owner);
    AUTO_JSON json_object *grant = json_object_new_object();
    struct error ignored;

    add_once(json_put_array(grant, "allow"), rule);
    return grant_check(grant, &scope, &ignored) == 0;
}

void traffic_put_denials(struct sandbox *sandbox, int64_t since, json_object *outcome)
{
    json_object *hosts = json_put_array(outcome, "denied");
    json_object *rules = json_put_array(outcome, "would_allow");

    gateway_catch_up(sandbox);
    if (sandbox->traffic.denied == since)
        return;
    json_object_object_foreach (sandbox->traffic.denials, key, denial) {
        const char *rule = json_get_string(denial, "rule");

        (void)key;
        if (json_get_int(denial, "number") <= since)
            continue;
        add_once(hosts, json_get_string(denial, "host"));
        if (rule && could_be_granted(sandbox, rule))
            add_once(rules, rule);
    }
}
