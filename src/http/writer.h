/*
 * Writes HTTP/1.1 requests or responses to a stream, which it borrows. A message is:
 *
 *     http_start_request() or http_start_response(), then any http_add_header(), and then
 *     http_send(), or else http_begin_body(), any http_write(), and http_end_body().
 *
 * The writer adds the headers that frame the body. A head is held until there is a body to go with
 * it, so that a small message is one write. Text that would break out of its line is never sent:
 * the message fails with ERROR_INVALID instead.
 */
#pragma once

#include "base/stream.h"

/* Lengths for http_begin_body(). */
enum {
    HTTP_CHUNKED = -1,
    HTTP_UNFRAMED = -2, /* no header is added: it ends with the connection, or there is no body */
};

/* Start with `{.stream = ...}`. */
struct http_writer {
    struct stream *stream;
    struct buffer head; /* what has not been sent of it */
    bool malformed;
    bool bodiless; /* the status allows no body */
    int64_t left;  /* of the body, or one of the lengths above */
};

void http_writer_free(struct http_writer *writer);

void http_start_request(struct http_writer *writer, const char *method, const char *target);
void http_start_response(struct http_writer *writer, int status);
void http_add_header(struct http_writer *writer, const char *name, const char *value);

/* Sends the head and the whole body, which may be empty. */
int http_send(struct http_writer *writer, struct bytes body, struct error *err);

/* Ends the head. It goes with the first piece, or at once with http_flush(). */
void http_begin_body(struct http_writer *writer, int64_t length);
int http_flush(struct http_writer *writer, struct error *err);
int http_write(struct http_writer *writer, const void *data, size_t size, struct error *err);

/* Fails if less than the announced length was written. Leave it out to show a body cut short. */
int http_end_body(struct http_writer *writer, struct error *err);

/* Asks for the body of a request that has `expects_continue`. */
int http_send_continue(struct stream *stream, struct error *err);
