#include "gateway/admit.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "gateway/link.h"
#include "gateway/settings.h"
#include "hutch/egress_protocol.h"

enum {
    REQUEST_MS = 30 * MS_PER_S
};

static bool send_verdict(struct connection *connection, enum egress_message type,
                         const char *reason)
{
    AUTO_BUFFER struct buffer fields = {0};
    struct error err;

    if (reason) {
        AUTO_FREE char *cut_short = alloc_printf("%.*s", EGRESS_MAX_FRAME / 2, reason);

        wire_put_string(&fields, EGRESS_TAG_REASON, cut_short);
    }
    return stream_write_frame(&connection->guest.stream, type, buffer_bytes(&fields), &err) == 0;
}

static bool deny(struct connection *connection, struct egress_verdict verdict)
{
    AUTO_FREE char *explanation = egress_verdict_explain(&verdict);

    connection_report(connection, GATEWAY_VERDICT_DENIED, verdict.rule, verdict.reason);
    send_verdict(connection, EGRESS_DENIED, explanation);
    return false;
}

static bool fail(struct connection *connection, const struct error *err)
{
    connection_report(connection, GATEWAY_VERDICT_FAILED, connection->rule, err->message);
    send_verdict(connection, EGRESS_FAILED, err->message);
    return false;
}

static int read_request(struct connection *connection, struct error *err)
{
    struct leg *guest = &connection->guest;
    struct wire_field frame;

    guest->in.deadline = clock_deadline(REQUEST_MS);
    if (stream_read_frame(&guest->stream, EGRESS_MAX_FRAME, &frame, err) < 0)
        return -1;
    guest->in.deadline = NO_DEADLINE;
    if (frame.tag != EGRESS_CONNECT)
        return error_set(err, ERROR_INVALID, "the guest's request is of an unknown kind");
    return egress_target_set(&connection->target, wire_string(frame.value, EGRESS_TAG_HOST),
                             wire_u64(frame.value, EGRESS_TAG_PORT, 0), err);
}

static int attach_server(struct connection *connection, struct packet *answer, struct error *err)
{
    uint64_t origin = wire_u64(answer->value, GATEWAY_TAG_ORIGIN, EGRESS_ORIGIN_OTHER);

    if (answer->fd_count != 1)
        return error_set(err, ERROR_INTERNAL, "the daemon sent no stream");
    connection->has_address = wire_copy(answer->value, GATEWAY_TAG_ADDRESS, &connection->address,
                                        sizeof(connection->address));
    connection->origin = (enum egress_origin)origin;
    connection_attach(connection, fd_take(&answer->fds[0]));
    return fd_set_nonblocking(connection->server.in.fd, err);
}

static bool dial(struct connection *connection)
{
    AUTO_BUFFER struct buffer fields = {0};
    AUTO(packet_close) struct packet answer = {0};
    struct error err;

    wire_put_string(&fields, GATEWAY_TAG_HOST, connection->target.host.text);
    wire_put_u64(&fields, GATEWAY_TAG_PORT, connection->target.port);
    if (link_call(GATEWAY_DIAL, buffer_bytes(&fields), &answer, &err) == 0 &&
        attach_server(connection, &answer, &err) == 0)
        return true;
    if (err.code != ERROR_DENIED)
        return fail(connection, &err);
    return deny(connection, (struct egress_verdict){
                                .rule = wire_string(answer.value, GATEWAY_TAG_RULE),
                                .reason = err.message,
                            });
}

bool admit_connection(struct connection *connection)
{
    struct error err;

    if (read_request(connection, &err) < 0)
        return err.code != ERROR_CLOSED &&
               deny(connection, (struct egress_verdict){.reason = err.message});

    struct egress_verdict verdict = connection_judge(connection);
    if (!verdict.allowed)
        return deny(connection, verdict);
    connection_set_rule(connection, verdict.rule);
    if (connections_admitted() >= settings_current()->connections) {
        error_set(&err, ERROR_CAPACITY, "the sandbox is at its limit of %" PRIu64 " connections",
                  settings_current()->connections);
        return fail(connection, &err);
    }
    connection->is_admitted = true;
    if (!dial(connection))
        return false;

    /* The broker judged the address by the policy of a moment ago. */
    verdict = connection_judge(connection);
    if (!verdict.allowed)
        return deny(connection, verdict);
    return send_verdict(connection, EGRESS_ACCEPTED, NULL);
}
