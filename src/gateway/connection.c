#include "gateway/connection.h"

#include <string.h>

#include "base/alloc.h"
#include "gateway/events.h"
#include "gateway/link.h"
#include "gateway/settings.h"

static LIST_HEAD(, connection) connections;

struct connection *connection_new(int guest_fd)
{
    struct connection *connection = NEW(struct connection);

    leg_open(&connection->guest, guest_fd);
    leg_open(&connection->server, -1);
    connection->started_ms = clock_now_ms();
    LIST_INSERT_HEAD(&connections, connection, link);
    return connection;
}

void connection_attach(struct connection *connection, int server_fd)
{
    leg_open(&connection->server, server_fd);
    connection->server.is_metered = true;
    connection->server.in.cancel_fd = connection->guest.in.fd;
}

/* The query is left out, since it often holds credentials. */
static void put_request(struct buffer *fields, const struct http_head *request)
{
    AUTO_FREE char *path =
        alloc_printf("%.*s", (int)strcspn(request->target, "?"), request->target);

    events_put_text(fields, GATEWAY_TAG_METHOD, request->method);
    events_put_text(fields, GATEWAY_TAG_PATH, path);
}

static void post_event(struct connection *connection, enum gateway_verdict verdict,
                       const char *rule, const char *reason)
{
    AUTO_BUFFER struct buffer fields = {0};

    if (connection->is_reported)
        return;
    connection->is_reported = true;
    events_put_text(&fields, GATEWAY_TAG_HOST, connection->target.host.text);
    wire_put_u64(&fields, GATEWAY_TAG_PORT, connection->target.port);
    events_put_text(&fields, GATEWAY_TAG_RULE, rule);
    events_put_text(&fields, GATEWAY_TAG_REASON, reason);
    events_put_text(&fields, GATEWAY_TAG_SECRET,
                    wire_string(buffer_bytes(&connection->secrets), GATEWAY_TAG_SECRET));
    wire_put_u64(&fields, GATEWAY_TAG_SENT, connection->server.bytes_written);
    wire_put_u64(&fields, GATEWAY_TAG_RECEIVED, connection->server.bytes_read);
    wire_put_u64(&fields, GATEWAY_TAG_DURATION_MS,
                 (uint64_t)(clock_now_ms() - connection->started_ms));
    if (connection->request)
        put_request(&fields, connection->request);
    events_post(verdict, &fields);
}

void connection_report(struct connection *connection, enum gateway_verdict verdict,
                       const char *rule, const char *reason)
{
    post_event(connection, verdict, rule, reason);
    link_flush();
}

void connection_free(struct connection *connection)
{
    if (connection->is_admitted)
        post_event(connection, GATEWAY_VERDICT_ALLOWED, connection->rule, NULL);
    LIST_REMOVE(connection, link);
    leg_close(&connection->guest);
    leg_close(&connection->server);
    free(connection->rule);
    buffer_free(&connection->secrets);
    free(connection);
}

struct egress_verdict connection_judge(const struct connection *connection)
{
    const struct egress_policy *policy = &settings_current()->policy;

    if (!connection->has_address)
        return egress_judge_target(policy, &connection->target);
    return egress_judge_address(policy, &connection->target, &connection->address,
                                connection->origin);
}

void connection_set_rule(struct connection *connection, const char *rule)
{
    free(connection->rule);
    connection->rule = alloc_string(rule);
}

static bool is_bound(const char *name, const struct egress_target *target)
{
    const struct egress_secret *secret;

    for (size_t i = 0; (secret = settings_next_secret(target, &i));)
        if (strcmp(secret->name, name) == 0)
            return true;
    return false;
}

static bool has_lost_secret(const struct connection *connection)
{
    struct wire_field name;

    for (struct bytes rest = buffer_bytes(&connection->secrets); wire_next(&rest, &name);)
        if (!is_bound(wire_as_string(name.value), &connection->target))
            return true;
    return false;
}

static struct egress_verdict review(const struct connection *connection)
{
    struct egress_verdict verdict = connection_judge(connection);
    const struct http_head *request = connection->request;

    if (!verdict.allowed)
        return verdict;
    if (verdict.limits_http && connection->is_opaque)
        return (struct egress_verdict){.rule = verdict.rule,
                                       .reason = "HTTP rules now apply to it"};
    if (has_lost_secret(connection))
        return (struct egress_verdict){.reason = "its secret was taken away"};
    if (!request)
        return verdict;
    return egress_judge_request(&settings_current()->policy, &connection->target, request->method,
                                request->target);
}

static void cut(struct connection *connection)
{
    leg_cut(&connection->guest);
    leg_cut(&connection->server);
}

void connections_review(void)
{
    struct connection *connection;

    LIST_FOREACH (connection, &connections, link) {
        if (!connection->is_admitted)
            continue;
        if (connection->mask)
            settings_fill_mask(&connection->target.host, connection->mask);

        struct egress_verdict verdict = review(connection);
        if (verdict.allowed)
            continue;
        post_event(connection, GATEWAY_VERDICT_REVOKED,
                   verdict.rule ? verdict.rule : connection->rule, verdict.reason);
        cut(connection);
    }
}

void connections_cut(void)
{
    struct connection *connection;

    LIST_FOREACH (connection, &connections, link)
        cut(connection);
}

size_t connections_admitted(void)
{
    const struct connection *connection;
    size_t count = 0;

    LIST_FOREACH (connection, &connections, link)
        count += connection->is_admitted;
    return count;
}
