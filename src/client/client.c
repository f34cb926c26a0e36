#include "client/client.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/text.h"
#include "base/unix.h"
#include "http/reader.h"
#include "http/url.h"
#include "http/writer.h"

enum {
    MAX_JSON_SIZE = 256 * MIB, /* of a reply, or a line of a stream */
    BACKLOG_RETRY_MS = 10,
    STATUS_SWITCHING_PROTOCOLS = 101,
    STATUS_FIRST_FAILURE = 300,
};

struct exchange {
    struct client *client;
    struct stream stream;
    struct http_writer writer;
    struct http_reader reader;
    bool succeeded;      /* the reply has begun, and is no error */
    struct bytes unread; /* of the last piece, after a line was taken from it */
};

struct request_line {
    char method[sizeof("DELETE")];
    struct buffer target;
};

static void request_line_free(struct request_line *line)
{
    buffer_free(&line->target);
}

static void format_path(struct buffer *out, const char *route, size_t length, va_list arguments)
{
    for (const char *at = route; at < route + length; at++) {
        if (text_starts_with(at, "%s")) {
            url_encode(out, bytes_of_string(va_arg(arguments, const char *)));
            at += strlen("s");
        } else if (text_starts_with(at, "%lld")) {
            buffer_printf(out, "%lld", va_arg(arguments, long long));
            at += strlen("lld");
        } else {
            buffer_append(out, at, 1);
        }
    }
}

static struct request_line format_route(const char *route, va_list arguments)
{
    struct request_line line = {0};
    AUTO_FREE char *copy = alloc_string(route);
    char *rest = copy;

    TEXT_COPY(line.method, strsep(&rest, " "));

    const char *path = strsep(&rest, "?");
    format_path(&line.target, path, strlen(path), arguments);
    while (rest) {
        char *value = strsep(&rest, "&");
        const char *name = strsep(&value, "=");
        AUTO_FREE char *number =
            strcmp(value, "%lld") == 0 ? alloc_printf("%lld", va_arg(arguments, long long)) : NULL;

        if (strcmp(value, "%s") == 0)
            url_add_parameter(&line.target, name, va_arg(arguments, const char *));
        else
            url_add_parameter(&line.target, name, number ? number : value);
    }
    return line;
}

/* Declares `line` from the arguments that follow `route`. */
#define FORMAT_ROUTE(line, route)                                                                  \
    va_list arguments;                                                                             \
    va_start(arguments, route);                                                                    \
    AUTO(request_line_free) struct request_line line = format_route(route, arguments);             \
    va_end(arguments)

static void destroy(struct exchange *exchange)
{
    if (!exchange)
        return;
    http_reader_free(&exchange->reader);
    http_writer_free(&exchange->writer);
    stream_close(&exchange->stream);
    free(exchange);
}

static int dial(const struct client *client, struct error *err)
{
    int fd;

    while ((fd = unix_connect(client->socket_path, SOCK_STREAM, err)) < 0 && errno == EAGAIN &&
           clock_now_ms() < client->deadline)
        wait_ms(BACKLOG_RETRY_MS);
    if (fd < 0 && (errno == ENOENT || errno == ECONNREFUSED))
        return error_set(err, ERROR_UNAVAILABLE, "no daemon is listening at %s",
                         client->socket_path);
    if (fd < 0 && errno == EACCES)
        return error_set(err, ERROR_DENIED,
                         "you may not use the daemon at %s; ask its operator for access, or set "
                         "HUTCH_HOME to run one of your own",
                         client->socket_path);
    return fd;
}

static struct exchange *take_connection(struct client *client, struct error *err)
{
    struct exchange *exchange = TAKE(client->idle);

    /* An idle connection is readable only if the daemon has closed it. */
    if (exchange && poll(&(struct pollfd){.fd = exchange->stream.fd, .events = POLLIN}, 1, 0) != 0)
        destroy(TAKE(exchange));
    if (!exchange) {
        int fd = dial(client, err);

        if (fd < 0)
            return NULL;
        exchange = NEW(struct exchange);
        exchange->stream = stream_from_fd(fd);
        exchange->writer.stream = &exchange->stream;
        http_reader_init(&exchange->reader, &exchange->stream, HTTP_READ_RESPONSES);
    }
    exchange->client = client;
    exchange->stream.deadline = client->deadline;
    exchange->stream.cancel_fd = client->cancel_fd;
    exchange->succeeded = false;
    exchange->unread = (struct bytes){0};
    return exchange;
}

static struct exchange *begin(struct client *client, struct request_line *line, struct error *err)
{
    struct exchange *exchange = take_connection(client, err);

    if (!exchange)
        return NULL;
    http_start_request(&exchange->writer, line->method, buffer_string(&line->target));
    http_add_header(&exchange->writer, "Host", "hutch");
    if (client->owner && *client->owner)
        http_add_header(&exchange->writer, "Hutch-Owner", client->owner);
    return exchange;
}

static int fail_in_transit(struct error *err)
{
    if (err->code == ERROR_CLOSED)
        return error_set(err, ERROR_CLOSED, "the daemon closed the connection before it was done");
    return error_wrap(err, "talking to the daemon");
}

static int fail_as_told(json_object *reply, struct error *err)
{
    json_object *error = json_get(reply, "error", json_type_object);
    const char *code = json_get_string(error, "code");
    const char *message = json_get_string(error, "message");

    if (!code || !message)
        return error_set(err, ERROR_INTERNAL, "the daemon failed, and did not say why");
    return error_set(err, error_code_from_name(code), "%s", message);
}

static json_object *read_json(struct exchange *exchange, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    json_object *reply = NULL;

    if (http_read_all(&exchange->reader, MAX_JSON_SIZE, &body, err) == 0)
        reply = body.size ? json_parse_object(buffer_bytes(&body), err) : json_object_new_object();
    if (!reply)
        fail_in_transit(err);
    return reply;
}

static int await_reply(struct exchange *exchange, struct error *err)
{
    if (http_read_head(&exchange->reader, err) < 0)
        return fail_in_transit(err);
    exchange->succeeded = exchange->reader.head.status < STATUS_FIRST_FAILURE;
    if (exchange->succeeded)
        return 0;

    AUTO_JSON json_object *reply = read_json(exchange, err);
    return reply ? fail_as_told(reply, err) : -1;
}

/* A daemon that refuses a request stops reading it, and its reason is worth more than ours. */
static int fail_sending(struct exchange *exchange, struct error *err)
{
    if (err->code == ERROR_CLOSED && await_reply(exchange, err) < 0)
        return -1;
    return fail_in_transit(err);
}

static int send_request(struct exchange *exchange, json_object *body, struct error *err)
{
    if (body)
        http_add_header(&exchange->writer, "Content-Type", "application/json");
    if (http_send(&exchange->writer, bytes_of_string(body ? json_text(body) : ""), err) < 0)
        return fail_sending(exchange, err);
    return await_reply(exchange, err);
}

static json_object *call(struct client *client, struct request_line *line, json_object *body,
                         struct error *err)
{
    AUTO_EXCHANGE struct exchange *exchange = begin(client, line, err);

    return exchange && send_request(exchange, body, err) == 0 ? read_json(exchange, err) : NULL;
}

struct client client_at(const char *socket_path)
{
    return (struct client){
        .socket_path = alloc_string(socket_path),
        .owner = getenv(OWNER_VARIABLE),
        .deadline = NO_DEADLINE,
        .cancel_fd = -1,
    };
}

void client_close(struct client *client)
{
    destroy(TAKE(client->idle));
    free(TAKE(client->socket_path));
}

int client_connect(struct client *client, pid_t *daemon_pid, struct error *err)
{
    struct exchange *exchange = take_connection(client, err);
    struct ucred peer;
    socklen_t size = sizeof(peer);

    if (!exchange)
        return -1;
    destroy(client->idle);
    client->idle = exchange;
    if (getsockopt(exchange->stream.fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return error_errno(err, "asking who listens at %s", client->socket_path);
    *daemon_pid = peer.pid;
    return 0;
}

json_object *client_call(struct client *client, struct error *err, json_object *body,
                         const char *route, ...)
{
    FORMAT_ROUTE(line, route);
    return call(client, &line, body, err);
}

json_object *client_list(struct client *client, struct error *err, const char *key,
                         const char *route, ...)
{
    FORMAT_ROUTE(line, route);
    AUTO_JSON json_object *all = json_object_new_array();

    for (size_t first_page_size = line.target.size;;) {
        AUTO_JSON json_object *page = call(client, &line, NULL, err);
        json_object *items = json_get(page, key, json_type_array);

        if (!page)
            return NULL;
        for (size_t i = 0; i < json_length(items); i++)
            json_object_array_add(all, json_object_get(json_object_array_get_idx(items, i)));

        const char *cursor = json_object_get_string(json_object_object_get(page, "next"));
        if (!cursor)
            return TAKE(all);
        line.target.size = first_page_size;
        url_add_parameter(&line.target, "after", cursor);
    }
}

struct exchange *client_open(struct client *client, struct error *err, json_object *body,
                             const char *route, ...)
{
    FORMAT_ROUTE(line, route);
    AUTO_EXCHANGE struct exchange *exchange = begin(client, &line, err);

    return exchange && send_request(exchange, body, err) == 0 ? TAKE(exchange) : NULL;
}

static struct exchange *begin_upload(struct exchange *exchange)
{
    if (exchange) {
        http_add_header(&exchange->writer, "Content-Type", "application/octet-stream");
        http_begin_body(&exchange->writer, HTTP_CHUNKED);
    }
    return exchange;
}

struct exchange *client_upload(struct client *client, struct error *err, const char *route, ...)
{
    FORMAT_ROUTE(line, route);
    return begin_upload(begin(client, &line, err));
}

struct exchange *client_upload_with(struct client *client, struct error *err, const char *header,
                                    const char *value, const char *route, ...)
{
    FORMAT_ROUTE(line, route);
    struct exchange *exchange = begin(client, &line, err);

    if (exchange)
        http_add_header(&exchange->writer, header, value);
    return begin_upload(exchange);
}

PRINTF_LIKE(3, 4)
static struct exchange *upgrade(struct client *client, struct error *err, const char *route, ...)
{
    FORMAT_ROUTE(line, route);
    AUTO_EXCHANGE struct exchange *exchange = begin(client, &line, err);

    if (!exchange)
        return NULL;
    http_add_header(&exchange->writer, "Connection", "Upgrade");
    http_add_header(&exchange->writer, "Upgrade", "tcp");
    return send_request(exchange, NULL, err) == 0 ? TAKE(exchange) : NULL;
}

int client_open_port(struct client *client, const char *sandbox, uint16_t port,
                     struct stream *stream, struct error *err)
{
    AUTO_EXCHANGE struct exchange *exchange =
        upgrade(client, err, "GET /v1/sandboxes/%s/ports/%lld", sandbox, (long long)port);

    if (!exchange)
        return -1;
    if (exchange->reader.head.status != STATUS_SWITCHING_PROTOCOLS)
        return error_set(err, ERROR_INTERNAL, "the daemon did not hand over the connection");
    *stream = exchange->stream;
    exchange->stream = STREAM_CLOSED;
    exchange->succeeded = false;
    return 0;
}

int exchange_write(struct exchange *exchange, struct bytes data, struct error *err)
{
    return http_write(&exchange->writer, data.data, data.size, err) < 0
               ? fail_sending(exchange, err)
               : 0;
}

int exchange_await_stream(struct exchange *exchange, struct error *err)
{
    return http_end_body(&exchange->writer, err) < 0 ? fail_sending(exchange, err)
                                                     : await_reply(exchange, err);
}

json_object *exchange_end_upload(struct exchange *exchange, struct error *err)
{
    return exchange_await_stream(exchange, err) < 0 ? NULL : read_json(exchange, err);
}

int exchange_read(struct exchange *exchange, struct bytes *piece, struct error *err)
{
    *piece = exchange->unread;
    exchange->unread = (struct bytes){0};
    if (piece->size == 0 && http_read_piece(&exchange->reader, piece, err) < 0) {
        exchange->succeeded = false;
        return fail_in_transit(err);
    }
    return 0;
}

static int read_line(struct exchange *exchange, struct buffer *line, struct error *err)
{
    for (struct bytes piece; line->size <= MAX_JSON_SIZE;) {
        if (exchange_read(exchange, &piece, err) < 0)
            return -1;
        if (piece.size == 0)
            return error_set(err, ERROR_CLOSED, "the daemon's stream ended before its last event");

        const uint8_t *end = memchr(piece.data, '\n', piece.size);
        size_t size = end ? (size_t)(end - piece.data) : piece.size;

        buffer_append(line, piece.data, size);
        if (end) {
            exchange->unread = (struct bytes){end + 1, piece.size - size - 1};
            return 0;
        }
    }
    return error_set(err, ERROR_TOO_LARGE, "the daemon sent a line without an end");
}

json_object *exchange_read_event(struct exchange *exchange, struct error *err)
{
    AUTO_BUFFER struct buffer line = {0};

    if (read_line(exchange, &line, err) < 0)
        return NULL;

    AUTO_JSON json_object *event = json_parse_object(buffer_bytes(&line), err);
    if (event_is(event, "error")) {
        fail_as_told(event, err);
        return NULL;
    }
    return TAKE(event);
}

void exchange_interrupt(struct exchange *exchange)
{
    shutdown(exchange->stream.fd, SHUT_RDWR);
}

void exchange_close(struct exchange **variable)
{
    struct exchange *exchange = TAKE(*variable);

    if (exchange && exchange->succeeded && exchange->reader.complete &&
        exchange->reader.head.keep_alive && !exchange->client->idle)
        exchange->client->idle = exchange;
    else
        destroy(exchange);
}

bool event_is(json_object *event, const char *type)
{
    const char *actual = json_get_string(event, "type");

    return actual && strcmp(actual, type) == 0;
}
