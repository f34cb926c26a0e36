#include "gateway/rewrite.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "egress/header.h"
#include "gateway/settings.h"
#include "hutch/gateway_protocol.h"

enum {
    STATUS_SWITCHING = 101
};

static bool is_method(const struct http_head *request, const char *method)
{
    return strcmp(request->method, method) == 0;
}

static bool host_agrees(const struct http_head *request, const struct egress_target *target)
{
    const char *header = http_header(request, "Host");
    struct egress_target named;
    struct error err;

    if (!header)
        return request->is_1_0;
    return egress_target_parse(&named, header, &err) == 0 &&
           egress_host_equal(&named.host, &target->host) &&
           (named.port == 0 || named.port == target->port);
}

const char *rewrite_objection(const struct http_head *request, const struct egress_target *target)
{
    if (is_method(request, "CONNECT") || request->target[0] != '/')
        return "it is a request for a proxy";
    if (!host_agrees(request, target))
        return "its Host header does not name the host that it was sent to";
    if (is_method(request, "TRACE") && settings_have_secret(target))
        return "TRACE would echo a secret";
    return NULL;
}

bool rewrite_is_websocket(const struct http_head *head)
{
    const char *protocol = http_header(head, "Upgrade");

    return head->upgrade && protocol && strcasecmp(protocol, "websocket") == 0 && !head->chunked &&
           head->content_length <= 0 && (!head->method || is_method(head, "GET"));
}

/* A server that expects no body may leave it unread, and would then take it for the next request.
 */
bool rewrite_keeps_alive(const struct http_head *request)
{
    bool has_body = request->chunked || request->content_length > 0;
    bool expects_body =
        is_method(request, "POST") || is_method(request, "PUT") || is_method(request, "PATCH");

    return request->keep_alive && !request->is_1_0 && (expects_body || !has_body);
}

static void add_host(struct http_writer *writer, const struct http_head *request,
                     const struct egress_target *target)
{
    const char *header = http_header(request, "Host");
    bool is_ipv6 = strchr(target->host.text, ':');
    AUTO_BUFFER struct buffer host = {0};
    struct egress_target named;
    struct error err;

    buffer_printf(&host, is_ipv6 ? "[%s]" : "%s", target->host.text);
    if (egress_target_parse(&named, header, &err) < 0 || named.port != 0)
        buffer_printf(&host, ":%u", target->port);
    http_add_header(writer, "Host", buffer_string(&host));
}

/* The first secret for a header is the one that it carries. */
static const struct egress_secret *secret_in(const char *header,
                                             const struct rewrite_context *context)
{
    const struct egress_secret *secret;

    for (size_t i = 0;
         context->is_verified && (secret = settings_next_secret(context->target, &i));)
        if (egress_header_equal(header, egress_secret_header_name(secret)))
            return secret;
    return NULL;
}

static void add_secrets(struct http_writer *writer, const struct rewrite_context *context,
                        struct buffer *names)
{
    const struct egress_secret *secret;

    for (size_t i = 0; (secret = settings_next_secret(context->target, &i));) {
        AUTO_BUFFER struct buffer value = {0};
        const char *header = egress_secret_header(secret, &value);

        if (secret_in(header, context) != secret)
            continue;
        http_add_header(writer, header, buffer_string(&value));
        wire_put_string(names, GATEWAY_TAG_SECRET, secret->name);
    }
}

static bool asks_for_compression(const char *name)
{
    return egress_header_equal(name, "Accept-Encoding") ||
           egress_header_equal(name, "Sec-WebSocket-Extensions");
}

static bool is_passed_on(const char *name, const struct rewrite_context *context)
{
    return !egress_header_is_framing(name) && !secret_in(name, context) &&
           !(context->mask->pattern_count > 0 && asks_for_compression(name)) &&
           !((context->limits_http || context->is_verified) && egress_header_is_override(name));
}

static void add_connection(struct http_writer *writer, bool is_upgrade, bool is_last)
{
    if (is_upgrade)
        http_add_header(writer, "Upgrade", "websocket");
    if (is_upgrade || is_last)
        http_add_header(writer, "Connection", is_upgrade ? "Upgrade" : "close");
}

static int64_t body_length(const struct http_head *head)
{
    if (head->chunked)
        return HTTP_CHUNKED;
    return head->content_length >= 0 ? head->content_length : HTTP_UNFRAMED;
}

void rewrite_request(struct http_writer *writer, const struct http_head *request,
                     const struct rewrite_context *context, struct buffer *secrets)
{
    http_start_request(writer, request->method, request->target);
    add_host(writer, request, context->target);
    for (size_t i = 0; i < request->header_count; i++)
        if (is_passed_on(request->headers[i].name, context))
            http_add_header(writer, request->headers[i].name, request->headers[i].value);
    if (context->mask->pattern_count > 0)
        http_add_header(writer, "Accept-Encoding", "identity");
    add_secrets(writer, context, secrets);
    add_connection(writer, rewrite_is_websocket(request), !rewrite_keeps_alive(request));
    http_begin_body(writer, body_length(request));
}

static void add_masked(struct http_writer *writer, const struct http_header *header,
                       const struct mask *mask)
{
    AUTO_BUFFER struct buffer name = {0};
    AUTO_BUFFER struct buffer value = {0};

    mask_whole(mask, bytes_of_string(header->name), &name);
    mask_whole(mask, bytes_of_string(header->value), &value);
    http_add_header(writer, buffer_string(&name), buffer_string(&value));
}

void rewrite_response(struct http_writer *writer, const struct http_head *response,
                      const struct http_head *request, const struct mask *mask, bool is_last)
{
    int64_t length = body_length(response);

    http_start_response(writer, response->status);
    for (size_t i = 0; i < response->header_count; i++)
        if (!egress_header_is_framing(response->headers[i].name))
            add_masked(writer, &response->headers[i], mask);
    add_connection(writer, response->status == STATUS_SWITCHING, is_last);
    if (is_method(request, "HEAD") && length >= 0) {
        AUTO_FREE char *text = alloc_printf("%" PRId64, length);

        http_add_header(writer, "Content-Length", text);
    }
    if (is_method(request, "HEAD") || (length == HTTP_CHUNKED && request->is_1_0))
        length = HTTP_UNFRAMED;
    http_begin_body(writer, length);
}
