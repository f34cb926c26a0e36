#include "gateway/exchange.h"

#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "gateway/relay.h"
#include "gateway/rewrite.h"
#include "gateway/settings.h"
#include "gateway/tls.h"
#include "gateway/websocket.h"

enum {
    HEAD_MS = 60 * MS_PER_S,
    HANDSHAKE_MS = 60 * MS_PER_S,
    STATUS_SWITCHING = 101,
    STATUS_OK = 200,
    STATUS_BAD_REQUEST = 400,
    STATUS_FORBIDDEN = 403,
    STATUS_BAD_GATEWAY = 502,
};

struct exchange {
    struct connection *connection;
    struct http_reader from_guest, from_server;
    struct http_writer to_guest, to_server;
    struct mask mask;

    struct fiber_group upload;
    bool is_uploaded;
    bool is_last;
};

/* The functions here that return a bool say whether the connection goes on. */

static bool send_refusal(struct exchange *exchange, int status, const char *text)
{
    const struct http_head *request = exchange->connection->request;
    const struct egress_target *target = &exchange->connection->target;
    AUTO_FREE char *body =
        alloc_printf("Hutch %s this request to %s, port %u: %s.\n",
                     status == STATUS_BAD_GATEWAY ? "could not complete" : "refused",
                     target->host.text, target->port, text);
    struct error err;

    http_start_response(&exchange->to_guest, status);
    http_add_header(&exchange->to_guest, "Content-Type", "text/plain; charset=utf-8");
    http_add_header(&exchange->to_guest, "Connection", "close");
    http_send(&exchange->to_guest,
              bytes_of_string(request && strcmp(request->method, "HEAD") == 0 ? "" : body), &err);
    return false;
}

static bool deny(struct exchange *exchange, int status, struct egress_verdict verdict)
{
    AUTO_FREE char *explanation = egress_verdict_explain(&verdict);

    connection_report(exchange->connection, GATEWAY_VERDICT_DENIED, verdict.rule, verdict.reason);
    return send_refusal(exchange, status, explanation);
}

static bool fail(struct exchange *exchange, const struct error *err)
{
    struct connection *connection = exchange->connection;

    if (err->code == ERROR_CANCELLED)
        return false;
    connection_report(connection, GATEWAY_VERDICT_FAILED, connection->rule, err->message);
    return send_refusal(exchange, STATUS_BAD_GATEWAY, err->message);
}

/* A server that closes an idle connection closes the guest's too, so that no request is lost on it.
 */
static bool read_request(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    struct leg *guest = &connection->guest;
    struct error err;

    if (leg_await_either(guest, &connection->server) != guest)
        return false;
    guest->in.deadline = clock_deadline(HEAD_MS);
    if (http_read_head(&exchange->from_guest, &err) < 0)
        return err.code != ERROR_CLOSED &&
               deny(exchange, STATUS_BAD_REQUEST, (struct egress_verdict){.reason = err.message});
    guest->in.deadline = NO_DEADLINE;
    connection->request = &exchange->from_guest.head;
    return true;
}

static bool judge_request(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    const struct http_head *request = connection->request;
    struct egress_verdict verdict = {.reason = rewrite_objection(request, &connection->target)};

    if (!verdict.reason)
        verdict = egress_judge_request(&settings_current()->policy, &connection->target,
                                       request->method, request->target);
    if (!verdict.allowed)
        return deny(exchange, STATUS_FORBIDDEN, verdict);
    connection_set_rule(connection, verdict.rule);
    return true;
}

static bool secure_server(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    struct leg *server = &connection->server;
    struct error err;

    if (server->tls || !connection->guest.tls)
        return true;

    SSL *tls = tls_session_for_server(&connection->target.host, &err);
    server->in.deadline = clock_deadline(HANDSHAKE_MS);
    if (!tls || leg_start_tls(server, tls, &err) < 0) {
        error_wrap(&err, "TLS with the server");
        return fail(exchange, &err);
    }
    server->in.deadline = NO_DEADLINE;
    return true;
}

/* If the server stops reading, its reply may say why. If the guest stops, there will be none. */
static void upload(void *argument)
{
    struct exchange *exchange = argument;
    struct http_writer *writer = &exchange->to_server;
    struct bytes piece;
    struct error err;

    if (http_flush(writer, &err) < 0)
        return;
    while (!exchange->from_guest.complete) {
        if (http_read_piece(&exchange->from_guest, &piece, &err) < 0) {
            if (err.code != ERROR_CLOSED)
                connection_report(exchange->connection, GATEWAY_VERDICT_DENIED, NULL, err.message);
            leg_cut(&exchange->connection->server);
            return;
        }
        if (http_write(writer, piece.data, piece.size, &err) < 0)
            return;
    }
    exchange->is_uploaded = http_end_body(writer, &err) == 0;
}

static void start_request(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    const struct rewrite_context context = {
        .target = &connection->target,
        .is_verified = connection->server.tls,
        .limits_http = connection_judge(connection).limits_http,
        .mask = &exchange->mask,
    };

    mask_free(&exchange->mask);
    settings_fill_mask(&connection->target.host, &exchange->mask);
    connection->secrets.size = 0;
    rewrite_request(&exchange->to_server, connection->request, &context, &connection->secrets);
    exchange->from_server.answers_head = strcmp(connection->request->method, "HEAD") == 0;
    exchange->is_uploaded = false;
    fiber_group_spawn(&exchange->upload, upload, exchange);
}

static int send_head(struct exchange *exchange, bool is_last, struct error *err)
{
    rewrite_response(&exchange->to_guest, &exchange->from_server.head,
                     exchange->connection->request, &exchange->mask, is_last);
    return http_flush(&exchange->to_guest, err);
}

static bool is_compressed(const struct http_head *response)
{
    for (size_t i = 0; i < response->header_count; i++)
        if (strcasecmp(response->headers[i].name, "Content-Encoding") == 0 &&
            strcasecmp(response->headers[i].value, "identity") != 0 && *response->headers[i].value)
            return true;
    return false;
}

/* Passes on interim responses, such as "100 Continue", and stops at the final one. */
static int read_response(struct exchange *exchange, struct error *err)
{
    const struct http_head *request = exchange->connection->request;
    const struct http_head *response = &exchange->from_server.head;

    for (;;) {
        if (http_read_head(&exchange->from_server, err) < 0)
            return error_wrap(err, "reading the server's reply");
        if (response->status >= STATUS_OK || response->status == STATUS_SWITCHING)
            break;
        if (!request->is_1_0 && send_head(exchange, false, err) < 0)
            return -1;
    }
    if (response->status == STATUS_SWITCHING &&
        !(rewrite_is_websocket(request) && rewrite_is_websocket(response)))
        return error_set(err, ERROR_INVALID,
                         "the server switched to a protocol that was not asked for");
    if (exchange->mask.pattern_count > 0 && !exchange->from_server.complete &&
        is_compressed(response))
        return error_set(
            err, ERROR_INVALID,
            "the server compressed its reply unasked, so secrets cannot be masked in it");
    return 0;
}

static int copy_response(struct exchange *exchange, struct error *err)
{
    struct http_reader *reader = &exchange->from_server;
    struct bytes piece;

    exchange->is_last = !rewrite_keeps_alive(exchange->connection->request) ||
                        !reader->head.keep_alive || !exchange->from_guest.complete;
    if (send_head(exchange, exchange->is_last, err) < 0)
        return -1;
    while (!reader->complete) {
        if (http_read_piece(reader, &piece, err) < 0)
            return -1;
        piece = mask_next(&exchange->mask, piece, reader->complete);
        if (http_write(&exchange->to_guest, piece.data, piece.size, err) < 0)
            return -1;
    }
    return http_end_body(&exchange->to_guest, err);
}

static void tunnel_up(void *argument)
{
    struct exchange *exchange = argument;

    fiber_group_wait(&exchange->upload);
    relay_copy(&exchange->connection->guest, &exchange->connection->server);
}

static void tunnel_down(void *argument)
{
    struct exchange *exchange = argument;
    struct leg *guest = &exchange->connection->guest, *server = &exchange->connection->server;
    struct error err;

    if (exchange->mask.pattern_count == 0)
        relay_copy(server, guest);
    else if (websocket_copy_masked(&server->stream, &guest->stream, &exchange->mask, &err) == 0)
        leg_finish(guest);
    else if (err.code != ERROR_CANCELLED)
        leg_cut(guest);
}

static bool pass_response(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    struct error err;

    if (read_response(exchange, &err) < 0) {
        fail(exchange, &err);
    } else if (exchange->from_server.head.status == STATUS_SWITCHING) {
        if (send_head(exchange, true, &err) == 0)
            relay_both(tunnel_up, tunnel_down, exchange);
    } else if (copy_response(exchange, &err) == 0) {
        return !exchange->is_last;
    } else {
        leg_cut(&connection->guest); /* a clean end would pass off a part of a body as the whole */
    }
    leg_cut(&connection->server);
    return false;
}

/* A server may answer early and still read the rest, so the upload is left to end by itself. */
static bool forward(struct exchange *exchange)
{
    start_request(exchange);

    bool goes_on = pass_response(exchange);
    if (!goes_on)
        leg_finish(&exchange->connection->guest);
    fiber_group_wait(&exchange->upload);
    return goes_on && exchange->is_uploaded;
}

void exchange_serve(struct connection *connection)
{
    struct exchange exchange = {
        .connection = connection,
        .to_guest.stream = &connection->guest.stream,
        .to_server.stream = &connection->server.stream,
    };

    http_reader_init(&exchange.from_guest, &connection->guest.stream, HTTP_READ_REQUESTS);
    http_reader_init(&exchange.from_server, &connection->server.stream, HTTP_READ_RESPONSES);
    connection->mask = &exchange.mask;
    while (read_request(&exchange) && judge_request(&exchange) && secure_server(&exchange) &&
           forward(&exchange))
        connection->request = NULL;
    connection->request = NULL;
    connection->mask = NULL;
    leg_cut(&connection->server);
    leg_linger(&connection->guest);

    http_reader_free(&exchange.from_guest);
    http_reader_free(&exchange.from_server);
    http_writer_free(&exchange.to_guest);
    http_writer_free(&exchange.to_server);
    mask_free(&exchange.mask);
}
