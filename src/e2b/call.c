#include "e2b/call.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/pace.h"
#include "base/text.h"
#include "base/unix.h"

#define SEE_THE_DOCS "by Hutch; its docs/e2b.md lists what is"

enum {
    DEFAULT_KEEPALIVE_S = 50,
    LONGEST_WAIT_S = 10 * 365 * 24 * 60 * 60,
};

/* The SDKs repeat a request after 429 and 502 to 504, so those are kept for what was not begun. */
static const struct outcome {
    int status;
    const char *name;
} outcomes[ERROR_CODE_COUNT] = {
    [ERROR_INVALID] = {400, "invalid_argument"},
    [ERROR_NOT_FOUND] = {404, "not_found"},
    [ERROR_EXISTS] = {409, "already_exists"},
    [ERROR_CONFLICT] = {409, "failed_precondition"},
    [ERROR_INCOMPATIBLE] = {409, "failed_precondition"},
    [ERROR_DENIED] = {403, "permission_denied"},
    [ERROR_TOO_LARGE] = {413, "out_of_range"},
    [ERROR_CAPACITY] = {429, "resource_exhausted"},
    [ERROR_DISK_FULL] = {507, "internal"},
    [ERROR_TIMEOUT] = {408, "deadline_exceeded"},
    [ERROR_CANCELLED] = {400, "canceled"},
    [ERROR_UNAVAILABLE] = {503, "unavailable"},
};

/* ---- The request */

static int next_content(struct e2b_source *source, struct bytes *piece, struct error *err)
{
    struct e2b_call *call = CONTAINER_OF(source, struct e2b_call, content);
    bool must_ask = call->head->expects_continue && !call->asked_for_body && !call->began;

    call->asked_for_body = true;
    pace(0);
    if (must_ask && http_send_continue(call->reader->stream, err) < 0)
        return -1;
    return http_read_piece(call->reader, piece, err);
}

void e2b_call_init(struct e2b_call *call, const struct e2b_server *server, struct client *client,
                   struct http_reader *reader)
{
    *call = (struct e2b_call){
        .server = server,
        .client = client,
        .reader = reader,
        .head = &reader->head,
        .content = {next_content},
        .envelopes = {.input = &call->content},
        .writer = {.stream = reader->stream},
        .last = true,
        .attendant_fds = {-1, -1},
    };
    client->deadline = NO_DEADLINE;
}

int e2b_call_read_head(struct e2b_call *call, struct error *err)
{
    if (http_read_head(call->reader, err) < 0)
        return error_wrap(err, "reading the request");
    call->reader->stream->deadline = NO_DEADLINE;
    call->last = !call->head->keep_alive || call->head->is_1_0 || call->head->upgrade ||
                 strcmp(call->head->method, "HEAD") == 0;
    return 0;
}

int e2b_call_read_body(struct e2b_call *call, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    struct bytes piece;

    if (call->dialect == E2B_STREAM) {
        if (e2b_envelope_read(&call->envelopes, &call->body, err) < 0)
            return -1;
        return call->body ? 0 : error_set(err, ERROR_INVALID, "the request holds no message");
    }
    do {
        if (next_content(&call->content, &piece, err) < 0)
            return -1;
        if (text.size + piece.size > E2B_MAX_MESSAGE)
            return error_set(err, ERROR_TOO_LARGE, "the body is longer than %d bytes",
                             E2B_MAX_MESSAGE);
        buffer_append(&text, piece.data, piece.size);
    } while (piece.size > 0);
    call->body = text.size ? json_parse_object(buffer_bytes(&text), err) : json_object_new_object();
    return call->body ? 0 : -1;
}

const char *e2b_call_header(const struct e2b_call *call, const char *name)
{
    return http_header(call->head, name);
}

const char *e2b_call_query(const struct e2b_call *call, const char *name)
{
    return url_parameter(&call->url, name, 0);
}

int e2b_call_query_number(const struct e2b_call *call, const char *name, uint64_t *value,
                          struct error *err)
{
    const char *text = e2b_call_query(call, name);

    if (text && !text_parse_u64(text, value))
        return error_set(err, ERROR_INVALID, "\"%s\" must be a whole number", name);
    return 0;
}

static int64_t header_number(const struct e2b_call *call, const char *name, int64_t most)
{
    const char *text = e2b_call_header(call, name);
    uint64_t number;

    return text && text_parse_u64(text, &number) ? (int64_t)MIN(number, (uint64_t)most) : 0;
}

int64_t e2b_call_timeout_ms(const struct e2b_call *call)
{
    return header_number(call, "Connect-Timeout-Ms", LONGEST_WAIT_S * MS_PER_S);
}

int e2b_call_fail_as(struct e2b_call *call, int status)
{
    call->failure_status = status;
    return -1;
}

int e2b_unsupported(struct e2b_call *call, const char *what, struct error *err)
{
    error_set(err, ERROR_INVALID, "%s is not supported " SEE_THE_DOCS, what);
    return e2b_call_fail_as(call, E2B_UNSUPPORTED);
}

static bool is_empty(json_object *value)
{
    if (json_object_is_type(value, json_type_object))
        return json_object_object_length(value) == 0;
    return json_object_is_type(value, json_type_array) ? json_length(value) == 0 : !value;
}

int e2b_read_fields(json_object *body, const struct field *fields, const char *const *unsupported,
                    struct error *err)
{
    for (const char *const *name = unsupported; *name; name++) {
        if (!is_empty(json_object_object_get(body, *name)))
            return error_set(err, ERROR_INVALID, "\"%s\" is not supported " SEE_THE_DOCS, *name);
        json_object_object_del(body, *name);
    }
    return fields_read(body, fields, err);
}

/* ---- The reply */

/* A body of no length is not known to be complete until it has been read. */
static bool has_read_request(struct e2b_call *call)
{
    struct bytes piece;
    struct error ignored;

    if (!call->reader->complete && !call->head->chunked && call->head->content_length <= 0)
        http_read_piece(call->reader, &piece, &ignored);
    return call->reader->complete;
}

void e2b_start_reply(struct e2b_call *call, int status)
{
    if (call->began)
        return;
    call->began = true;
    call->last = call->last || !call->peer->is_proven || !has_read_request(call);
    http_start_response(&call->writer, status);
    if (call->last)
        http_add_header(&call->writer, "Connection", "close");
}

int e2b_reply(struct e2b_call *call, int status, json_object *body, struct error *err)
{
    AUTO_JSON json_object *owned = body;

    e2b_start_reply(call, status);
    if (body)
        http_add_header(&call->writer, "Content-Type", "application/json");
    if (http_send(&call->writer, bytes_of_string(body ? json_text(body) : ""), err) < 0)
        return -1;
    call->replied = true;
    return 0;
}

int e2b_begin_body(struct e2b_call *call, const char *content_type, struct error *err)
{
    e2b_start_reply(call, 200);
    http_add_header(&call->writer, "Content-Type", content_type);
    http_begin_body(&call->writer, call->head->is_1_0 ? HTTP_UNFRAMED : HTTP_CHUNKED);
    return call->dialect == E2B_LINES ? http_flush(&call->writer, err) : 0;
}

/* The Python SDK ends a line at each of Unicode's line breaks, and JSON need not escape those. */
static void append_line(struct buffer *out, json_object *message)
{
    static const char *const breaks[][2] = {
        {"\xc2\x85", "\\u0085"}, {"\xe2\x80\xa8", "\\u2028"}, {"\xe2\x80\xa9", "\\u2029"}};

    for (const char *at = json_text(message); *at;) {
        size_t plain = strcspn(at + 1, "\xc2\xe2") + 1;

        for (size_t i = 0; i < ARRAY_SIZE(breaks); i++) {
            if (text_starts_with(at, breaks[i][0])) {
                buffer_printf(out, "%s", breaks[i][1]);
                at += strlen(breaks[i][0]);
                plain = 0;
                break;
            }
        }
        buffer_append(out, at, plain);
        at += plain;
    }
    buffer_append(out, "\n", 1);
}

static int send_message(struct e2b_call *call, uint8_t flags, json_object *message,
                        struct error *err)
{
    AUTO_JSON json_object *owned = message;
    AUTO_BUFFER struct buffer encoded = {0};
    FIBER_LOCKED(&call->writing);

    if (call->dialect == E2B_LINES)
        append_line(&encoded, message);
    else
        e2b_envelope_append(&encoded, flags, message);
    if (!call->began && e2b_begin_body(call, "application/connect+json", err) < 0)
        return -1;
    pace(encoded.size);
    return http_write(&call->writer, encoded.data, encoded.size, err);
}

int e2b_send(struct e2b_call *call, json_object *message, struct error *err)
{
    return send_message(call, 0, message, err);
}

/* ---- Attending to the client. A TCP peer that leaves is seen only by reading, unlike the
 * Unix one that a client's `cancel_fd` must be, so a fiber passes the news on. */

static void attend(void *argument)
{
    struct e2b_call *call = argument;
    int64_t asked_s = header_number(call, "Keepalive-Ping-Interval", LONGEST_WAIT_S);
    int64_t interval_ms = (asked_s ? asked_s : DEFAULT_KEEPALIVE_S) * MS_PER_S;
    struct pollfd fds[] = {{.fd = call->attendant_fds[1], .events = POLLIN},
                           {.fd = call->reader->stream->fd, .events = POLLIN}};
    struct error ignored;

    for (char next; !fds[0].revents;) {
        if (wait_for(fds, ARRAY_SIZE(fds), clock_deadline(interval_ms)) == 0) {
            if (call->keepalive && call->began &&
                e2b_send(call, json_object_get(call->keepalive), &ignored) < 0)
                break;
        } else if (fds[1].revents) {
            if (recv(fds[1].fd, &next, 1, MSG_PEEK) <= 0)
                break;
            fds[1].fd = -1; /* the next request has come early */
        }
    }
    shutdown(fds[0].fd, SHUT_RDWR);
}

int e2b_attend(struct e2b_call *call, const char *keepalive, struct error *err)
{
    int *fds = call->attendant_fds;
    AUTO_JSON json_object *extra = NULL;

    if (call->dialect == E2B_STREAM && e2b_envelope_read(&call->envelopes, &extra, err) < 0)
        return -1;
    if (extra)
        return error_set(err, ERROR_INVALID, "the request holds more than one message");
    if (unix_pair(SOCK_STREAM, &fds[0], &fds[1], err) < 0)
        return -1;
    call->keepalive = keepalive ? json_tokener_parse(keepalive) : NULL;
    call->client->cancel_fd = fds[0];
    fiber_group_spawn(&call->attendant, attend, call);
    return 0;
}

static void dismiss_attendant(struct e2b_call *call)
{
    if (call->attendant_fds[0] < 0)
        return;
    call->client->cancel_fd = -1;
    shutdown(call->attendant_fds[0], SHUT_RDWR);
    fiber_group_wait(&call->attendant);
    fd_close(&call->attendant_fds[0]);
    fd_close(&call->attendant_fds[1]);
    json_cleanup(&call->keepalive);
}

/* ---- The end */

static struct outcome outcome_of(const struct e2b_call *call, const struct error *failure)
{
    switch (call->failure_status) {
    case E2B_UNAUTHENTICATED:
        return (struct outcome){E2B_UNAUTHENTICATED, "unauthenticated"};
    case E2B_UNSUPPORTED:
        return (struct outcome){E2B_UNSUPPORTED, "unimplemented"};
    case E2B_UNREACHABLE:
        return (struct outcome){E2B_UNREACHABLE, "unavailable"};
    }
    return outcomes[failure->code].name ? outcomes[failure->code]
                                        : (struct outcome){500, "internal"};
}

static json_object *describe_failure(const struct e2b_call *call, const struct error *failure)
{
    json_object *error = json_object_new_object();

    if (call->dialect == E2B_UNARY || call->dialect == E2B_STREAM)
        json_put_string(error, "code", outcome_of(call, failure).name);
    else
        json_put_int(error, "code", outcome_of(call, failure).status);
    json_put_string(error, "message", failure->message);
    return error;
}

/* Fails if the reply cannot be ended well, and so must be seen to break off. */
static int end_reply(struct e2b_call *call, const struct error *failure, struct error *err)
{
    if (call->replied)
        return 0;
    if (call->dialect == E2B_STREAM) {
        json_object *end = json_object_new_object();

        if (failure)
            json_put(end, "error", describe_failure(call, failure));
        if (send_message(call, E2B_ENVELOPE_END, end, err) < 0)
            return -1;
        return http_end_body(&call->writer, err);
    }
    if (call->began)
        return failure ? -1 : http_end_body(&call->writer, err);
    if (failure)
        return e2b_reply(call, outcome_of(call, failure).status, describe_failure(call, failure),
                         err);
    return call->dialect == E2B_UNARY ? e2b_reply(call, 200, json_object_new_object(), err)
                                      : e2b_reply(call, 204, NULL, err);
}

bool e2b_call_finish(struct e2b_call *call, const struct error *failure)
{
    struct error ignored;

    dismiss_attendant(call);
    call->last |= call->failure_status == E2B_UNAUTHENTICATED;

    bool ended = end_reply(call, failure, &ignored) == 0;
    for (size_t i = 0; i < E2B_MAX_PARTS; i++)
        free(call->parts[i]);
    free(call->user);
    url_free(&call->url);
    e2b_box_free(&call->box);
    json_cleanup(&call->body);
    http_writer_free(&call->writer);
    return ended && !call->last;
}
