/* One request and its reply, as the server's own files see them. Handlers use call.h. */
#pragma once

#include "daemon/api/call.h"
#include "http/reader.h"
#include "http/url.h"
#include "http/writer.h"

enum {
    EXCHANGE_MAX_HEADERS = 4
};

enum reply_state {
    REPLY_NONE,
    REPLY_BYTES,  /* begun */
    REPLY_EVENTS, /* begun */
    REPLY_DONE,
};

struct exchange {
    struct stream *stream;
    struct http_reader *reader;
    struct http_writer writer;
    struct url url;
    char *parameters[ARRAY_SIZE(((struct call *)0)->parameters)];

    int64_t body_deadline;
    int64_t body_idle_ms;
    bool continued;      /* "100 Continue" has been sent */
    size_t memory_share; /* what it holds of SHARE_MEMORY */

    struct {
        const char *name;
        char *value;
    } headers[EXCHANGE_MAX_HEADERS];
    size_t header_count;
    int failure_status; /* 0 for the code's own */
    enum reply_state reply;
    bool last; /* the connection ends after it */

    struct claim *claim; /* on an Idempotency-Key */
};

/* Reads the whole body into `call->body`. */
int call_read_json(struct call *call, struct error *err);

/* Notes it in the audit log, if it belongs there. `route` and `failure` may be NULL. */
void call_audit(const struct call *call, const struct route *route, const struct error *failure);

/* Ends the reply, with `failure` unless that is NULL, and frees all that the call holds. */
void call_finish(struct call *call, const struct error *failure);
