#include "gateway/carry.h"

#include <string.h>

#include "base/alloc.h"
#include "gateway/exchange.h"
#include "gateway/hello.h"
#include "gateway/relay.h"
#include "gateway/settings.h"
#include "gateway/tls.h"

enum {
    HELLO_MS = 30 * MS_PER_S,
    HTTP_PORT = 80,
};

enum opening {
    OPENING_REFUSED,
    OPENING_TLS,
    OPENING_OTHER,
};

static enum opening refuse(struct connection *connection, const char *rule, const char *reason)
{
    connection_report(connection, GATEWAY_VERDICT_DENIED, rule, reason);
    leg_cut(&connection->guest);
    leg_cut(&connection->server);
    return OPENING_REFUSED;
}

/* A guest may take as long as it likes over its first byte, and then must make itself clear. */
static enum hello_kind read_hello(struct leg *guest, struct egress_host *name)
{
    enum hello_kind kind;
    struct error err;

    while ((kind = hello_parse(stream_buffered(&guest->stream), name)) == HELLO_INCOMPLETE) {
        bool has_begun = stream_buffered(&guest->stream).size > 0;

        if (has_begun)
            guest->in.deadline = MIN(guest->in.deadline, clock_deadline(HELLO_MS));
        if (stream_fill(&guest->stream, &err) <= 0)
            return has_begun ? HELLO_MALFORMED : HELLO_NOT_TLS;
    }
    guest->in.deadline = NO_DEADLINE;
    return kind;
}

/* A guest that knows an address may ask it for any name, but for none that a rule denies or limits.
 */
static enum opening screen_name_at_address(struct connection *connection,
                                           const struct egress_host *name)
{
    const struct egress_target named = {*name, connection->target.port};
    struct egress_verdict verdict = egress_judge_target(&settings_current()->policy, &named);
    AUTO_FREE char *reason = alloc_printf("its TLS hello names %s", name->text);

    if (!name->is_address && (verdict.allowed ? verdict.limits_http : verdict.rule != NULL))
        return refuse(connection, verdict.rule, reason);
    return OPENING_TLS;
}

/* Leaves what it has read in the guest's stream. */
static enum opening screen_opening(struct connection *connection)
{
    const struct egress_host *host = &connection->target.host;
    struct egress_host name;
    enum hello_kind kind = read_hello(&connection->guest, &name);

    if (kind == HELLO_NOT_TLS)
        return OPENING_OTHER;
    if (kind == HELLO_MALFORMED)
        return refuse(connection, NULL, "its TLS hello is malformed");
    if (kind == HELLO_UNNAMED)
        return host->is_address ? OPENING_TLS
                                : refuse(connection, NULL, "its TLS hello names no host");
    if (host->is_address)
        return screen_name_at_address(connection, &name);
    if (egress_host_equal(&name, host))
        return OPENING_TLS;

    AUTO_FREE char *reason = alloc_printf("its TLS hello names another host, %s", name.text);
    return refuse(connection, NULL, reason);
}

static void pass_up(void *context)
{
    struct connection *connection = context;

    if (screen_opening(connection) != OPENING_REFUSED)
        relay_copy(&connection->guest, &connection->server);
}

static void pass_down(void *context)
{
    struct connection *connection = context;

    relay_copy(&connection->server, &connection->guest);
}

static void pass_through(struct connection *connection)
{
    connection->is_opaque = true;
    relay_both(pass_up, pass_down, connection);
}

static void terminate_tls(struct connection *connection)
{
    struct leg *guest = &connection->guest;
    struct error err;
    SSL *tls = tls_session_for_guest(&connection->target.host, &err);

    guest->in.deadline = clock_deadline(HELLO_MS);
    if (!tls || leg_start_tls(guest, tls, &err) < 0) {
        error_wrap(&err, "TLS with the guest, which must trust Hutch's CA and speak HTTP/1.1");
        connection_report(connection, GATEWAY_VERDICT_FAILED, connection->rule, err.message);
        return;
    }
    guest->in.deadline = NO_DEADLINE;
    exchange_serve(connection);
}

static bool is_web_port(const struct egress_target *target)
{
    return target->port == HTTP_PORT && !target->host.is_address &&
           strcmp(target->host.text, EGRESS_HOST_LOOPBACK) != 0;
}

static bool wants_plain_text(const struct connection *connection)
{
    return connection_judge(connection).limits_http || settings_have_secret(&connection->target);
}

static void carry_after_guest(struct connection *connection)
{
    enum opening opening = screen_opening(connection);

    if (opening == OPENING_TLS && wants_plain_text(connection))
        terminate_tls(connection);
    else if (opening == OPENING_OTHER &&
             (connection_judge(connection).limits_http || is_web_port(&connection->target)))
        exchange_serve(connection);
    else if (opening != OPENING_REFUSED)
        pass_through(connection);
}

static void carry_after_server(struct connection *connection)
{
    struct egress_verdict verdict = connection_judge(connection);

    if (!verdict.limits_http && !is_web_port(&connection->target))
        pass_through(connection);
    else if (stream_buffered(&connection->server.stream).size > 0)
        refuse(connection, verdict.rule,
               "only HTTP is allowed, and the server speaks something else");
}

void carry_connection(struct connection *connection)
{
    if (!wants_plain_text(connection) && !is_web_port(&connection->target))
        pass_through(connection);
    else if (leg_await_either(&connection->guest, &connection->server) == &connection->guest)
        carry_after_guest(connection);
    else
        carry_after_server(connection);
}
