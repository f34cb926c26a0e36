/*
 * The proxy in front of a sandbox's ports. The SDKs send requests for all sandboxes, and their
 * keys, over the same connections. So a connection is never simply handed to a guest: it carries
 * one request there and is then closed, unless the client itself asked for an upgrade.
 */
#include <string.h>
#include <strings.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/pace.h"
#include "base/splice.h"
#include "e2b/router.h"

#define PORT_PLACEHOLDER "${PORT}"

enum {
    SWITCHING_PROTOCOLS = 101,
    FIRST_FINAL_STATUS = 200,
};

struct passage {
    struct e2b_call *call;
    struct stream guest;
    struct http_writer request;
    struct http_reader response;
    bool may_upgrade;
};

static const char *const kept_back[] = {
    "Connection",     "Content-Length",   "Transfer-Encoding",
    "Keep-Alive",     "Expect",           "Host",
    "X-API-Key",      "X-Access-Token",   "E2B-Traffic-Access-Token",
    "E2b-Sandbox-Id", "E2b-Sandbox-Port",
};

static void passage_free(struct passage *passage)
{
    http_reader_free(&passage->response);
    http_writer_free(&passage->request);
    stream_close(&passage->guest);
}

static void copy_headers(struct http_writer *writer, const struct http_head *head, bool upgrade)
{
    for (size_t i = 0; i < head->header_count; i++) {
        bool passes = true;

        for (size_t j = 0; j < ARRAY_SIZE(kept_back); j++)
            passes &= strcasecmp(head->headers[i].name, kept_back[j]) != 0;
        if (passes)
            http_add_header(writer, head->headers[i].name, head->headers[i].value);
    }
    http_add_header(writer, "Connection", upgrade ? "Upgrade" : "close");
}

static char *host_for(const struct e2b_call *call, uint16_t port)
{
    json_object *network = json_get(call->box.record, "network", json_type_object);
    const char *mask = json_get_string(network, "maskRequestHost");
    const char *placeholder = mask ? strstr(mask, PORT_PLACEHOLDER) : NULL;

    if (placeholder)
        return alloc_printf("%.*s%u%s", (int)(placeholder - mask), mask, port,
                            placeholder + strlen(PORT_PLACEHOLDER));
    return alloc_string(mask ? mask : e2b_call_header(call, "Host"));
}

static int send_head(struct passage *passage, uint16_t port, struct error *err)
{
    const struct http_head *head = passage->call->head;
    AUTO_FREE char *host = host_for(passage->call, port);

    http_start_request(&passage->request, head->method, head->target);
    http_add_header(&passage->request, "Host", host ? host : "localhost");
    copy_headers(&passage->request, head, passage->may_upgrade);
    http_begin_body(&passage->request, head->chunked               ? HTTP_CHUNKED
                                       : head->content_length >= 0 ? head->content_length
                                                                   : HTTP_UNFRAMED);
    return http_flush(&passage->request, err);
}

/* Runs beside the reply, which may come early, and ends it if the client leaves. */
static void send_body(void *argument)
{
    struct passage *passage = argument;
    struct e2b_call *call = passage->call;
    struct stream *client = call->reader->stream;
    struct bytes piece;
    struct error ignored;
    bool is_heard = true;

    while (call->content.next(&call->content, &piece, &ignored) == 0 && piece.size > 0)
        is_heard = is_heard && http_write(&passage->request, piece.data, piece.size, &ignored) == 0;
    if (call->reader->complete) {
        http_end_body(&passage->request, &ignored);
        for (; stream_fill(client, &ignored) > 0; pace(0))
            stream_consume(client, SIZE_MAX);
    }
    shutdown(passage->guest.fd, SHUT_RDWR);
}

static int await_response(struct passage *passage, struct error *err)
{
    const struct http_head *head = &passage->response.head;

    for (;; pace(0)) {
        struct bytes none;

        if (http_read_head(&passage->response, err) < 0)
            return -1;
        if (head->status == SWITCHING_PROTOCOLS && !passage->may_upgrade)
            return error_set(err, ERROR_INVALID, "it switched protocols unasked");
        if (head->status == SWITCHING_PROTOCOLS || head->status >= FIRST_FINAL_STATUS)
            return 0;
        if (http_read_piece(&passage->response, &none, err) < 0)
            return -1;
    }
}

static int pass_response(struct passage *passage, struct error *err)
{
    struct e2b_call *call = passage->call;
    const struct http_head *head = &passage->response.head;
    bool is_unframed = call->head->is_1_0 || passage->response.answers_head;
    struct bytes piece;

    call->began = true;
    http_start_response(&call->writer, head->status);
    copy_headers(&call->writer, head, head->status == SWITCHING_PROTOCOLS);
    http_begin_body(&call->writer, head->content_length >= 0 ? head->content_length
                                   : is_unframed             ? HTTP_UNFRAMED
                                                             : HTTP_CHUNKED);
    if (http_flush(&call->writer, err) < 0)
        return -1;
    if (head->status == SWITCHING_PROTOCOLS) {
        splice_streams(call->reader->stream, &passage->guest);
        call->reader->stream->cancel_fd = -1;
    }
    if (head->status == SWITCHING_PROTOCOLS || passage->response.answers_head)
        return 0;
    do {
        if (http_read_piece(&passage->response, &piece, err) < 0 ||
            http_write(&call->writer, piece.data, piece.size, err) < 0)
            return -1;
        pace(piece.size);
    } while (piece.size > 0);
    return http_end_body(&call->writer, err);
}

int e2b_forward(struct e2b_call *call, uint16_t port, struct error *err)
{
    AUTO(passage_free) struct passage passage = {.call = call, .guest = STREAM_CLOSED};
    struct fiber_group sender = {0};

    call->last = true;
    passage.may_upgrade =
        call->head->upgrade && !call->head->chunked && call->head->content_length <= 0;
    passage.request.stream = &passage.guest;
    http_reader_init(&passage.response, &passage.guest, HTTP_READ_RESPONSES);
    passage.response.answers_head = strcmp(call->head->method, "HEAD") == 0;
    if (client_open_port(call->client, call->box.id, port, &passage.guest, err) < 0 ||
        send_head(&passage, port, err) < 0) {
        error_wrap(err, "the sandbox is running, but the port is not open");
        return e2b_call_fail_as(call, E2B_UNREACHABLE);
    }
    if (!passage.may_upgrade)
        fiber_group_spawn(&sender, send_body, &passage);

    int result = await_response(&passage, err) < 0 ? -1 : pass_response(&passage, err);
    call->replied = result == 0;
    shutdown(passage.guest.fd, SHUT_RDWR);
    shutdown(call->reader->stream->fd, SHUT_RD);
    fiber_group_wait(&sender);
    if (result == 0)
        return 0;
    error_wrap(err, "the server on port %u did not answer in HTTP", port);
    return e2b_call_fail_as(call, E2B_UNREACHABLE);
}
