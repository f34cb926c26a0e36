#include "http/writer.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "http/syntax.h"

void http_writer_free(struct http_writer *writer)
{
    buffer_free(&writer->head);
}

static void append(struct http_writer *writer, const char *text)
{
    buffer_append(&writer->head, text, strlen(text));
}

void http_start_request(struct http_writer *writer, const char *method, const char *target)
{
    writer->head.size = 0;
    writer->bodiless = false;
    writer->malformed = !http_is_token(method) || !http_is_field_value(target) ||
                        strpbrk(target, " \t") || *target == '\0';
    buffer_printf(&writer->head, "%s %s HTTP/1.1\r\n", method, target);
}

void http_start_response(struct http_writer *writer, int status)
{
    writer->head.size = 0;
    writer->bodiless = !http_status_has_body(status);
    writer->malformed = false;
    buffer_printf(&writer->head, "HTTP/1.1 %03d %s\r\n", status, http_status_reason(status));
}

void http_add_header(struct http_writer *writer, const char *name, const char *value)
{
    if (!http_is_token(name) || !http_is_field_value(value))
        writer->malformed = true;
    append(writer, name);
    append(writer, ": ");
    append(writer, value);
    append(writer, "\r\n");
}

void http_begin_body(struct http_writer *writer, int64_t length)
{
    writer->left = writer->bodiless ? HTTP_UNFRAMED : length;
    if (writer->left >= 0)
        buffer_printf(&writer->head, "Content-Length: %" PRId64 "\r\n", length);
    else if (writer->left == HTTP_CHUNKED)
        append(writer, "Transfer-Encoding: chunked\r\n");
    append(writer, "\r\n");
}

/* Sends what is held of the head, and then `data` between two strings, in one write. */
static int send_parts(struct http_writer *writer, const char *before, struct bytes data,
                      const char *after, struct error *err)
{
    struct iovec parts[] = {
        {writer->head.data, writer->head.size},
        {(void *)before, strlen(before)},
        {(void *)data.data, data.size},
        {(void *)after, strlen(after)},
    };

    if (writer->malformed)
        return error_set(err, ERROR_INVALID,
                         "an HTTP header or target holds a character that it may not");
    if (writer->head.size == 0 && data.size == 0 && *before == '\0')
        return 0;
    writer->head.size = 0;
    return stream_writev(writer->stream, parts, ARRAY_SIZE(parts), err);
}

int http_flush(struct http_writer *writer, struct error *err)
{
    return send_parts(writer, "", (struct bytes){0}, "", err);
}

int http_write(struct http_writer *writer, const void *data, size_t size, struct error *err)
{
    struct bytes piece = {data, size};
    char size_line[sizeof("ffffffffffffffff\r\n")];

    if (size == 0)
        return 0; /* an empty chunk would end the body */
    if (writer->left == HTTP_CHUNKED) {
        snprintf(size_line, sizeof(size_line), "%zx\r\n", size);
        return send_parts(writer, size_line, piece, "\r\n", err);
    }
    if (writer->left >= 0) {
        if (size > (uint64_t)writer->left)
            return error_set(err, ERROR_INVALID, "the body is longer than was announced");
        writer->left -= (int64_t)size;
    }
    return send_parts(writer, "", piece, "", err);
}

int http_end_body(struct http_writer *writer, struct error *err)
{
    if (writer->left > 0)
        return error_set(err, ERROR_INVALID, "the body is shorter than was announced");
    return send_parts(writer, writer->left == HTTP_CHUNKED ? "0\r\n\r\n" : "", (struct bytes){0},
                      "", err);
}

int http_send(struct http_writer *writer, struct bytes body, struct error *err)
{
    http_begin_body(writer, (int64_t)body.size);
    if (!writer->bodiless && http_write(writer, body.data, body.size, err) < 0)
        return -1;
    return http_end_body(writer, err);
}

int http_send_continue(struct stream *stream, struct error *err)
{
    static const char line[] = "HTTP/1.1 100 Continue\r\n\r\n";

    return stream_write(stream, line, sizeof(line) - 1, err);
}
