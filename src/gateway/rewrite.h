/*
 * The heads of HTTP messages, checked and written out anew. A server sees only framing that the
 * gateway wrote, so the two cannot disagree on where a request ends. Nothing here waits.
 */
#pragma once

#include "egress/host.h"
#include "gateway/mask.h"
#include "http/reader.h"
#include "http/writer.h"

/* What is known of a request's surroundings. */
struct rewrite_context {
    const struct egress_target *target;
    bool is_verified; /* both legs are TLS, and the server has proved its name */
    bool limits_http;
    const struct mask *mask;
};

/* Why this request must not go to the target, whatever the rules say; or NULL. */
const char *rewrite_objection(const struct http_head *request, const struct egress_target *target);

/* A WebSocket is the only upgrade. After any other, requests could pass unread. */
bool rewrite_is_websocket(const struct http_head *head);

/* Whether the connection may carry another request after this one. */
bool rewrite_keeps_alive(const struct http_head *request);

/* Ends with http_begin_body(). Each secret that it adds is named in the record `secrets`. */
void rewrite_request(struct http_writer *writer, const struct http_head *request,
                     const struct rewrite_context *context, struct buffer *secrets);

/* Ends with http_begin_body(). `is_last` says that the connection will close. */
void rewrite_response(struct http_writer *writer, const struct http_head *response,
                      const struct http_head *request, const struct mask *mask, bool is_last);
