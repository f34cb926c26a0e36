/* One request and its reply, in whichever of E2B's dialects its route speaks. */
#pragma once

#include "base/fiber.h"
#include "base/fields.h"
#include "e2b/box.h"
#include "e2b/peer.h"
#include "e2b/server.h"
#include "e2b/wire/envelope.h"
#include "http/reader.h"
#include "http/url.h"
#include "http/writer.h"

enum e2b_dialect {
    E2B_REST,   /* JSON or raw bytes; an error's code is its status */
    E2B_UNARY,  /* Connect, with one bare message each way; an error's code is a name */
    E2B_STREAM, /* Connect, in envelopes; the status is 200, and an error comes last */
    E2B_LINES,  /* as REST until the reply begins, and then a JSON object a line */
};

/* Failures that have no error code of their own. */
enum {
    E2B_UNAUTHENTICATED = 401,
    E2B_UNSUPPORTED = 501,
    E2B_UNREACHABLE = 502, /* the SDKs read the message, for "was not found" */
};

enum {
    E2B_MAX_PARTS = 2
};

struct e2b_call {
    const struct e2b_server *server;
    struct client *client; /* the connection's own */
    struct e2b_peer *peer; /* likewise */
    struct http_reader *reader;
    const struct http_head *head;
    struct url url;
    char *parts[E2B_MAX_PARTS]; /* of the path, where the route has "*" */
    enum e2b_dialect dialect;
    struct e2b_box box; /* the sandbox that it is for, if any */
    char *user;         /* in that sandbox, for envd's routes */

    struct e2b_source content;      /* the raw body */
    struct e2b_envelopes envelopes; /* the same, as a stream */
    json_object *body;              /* the whole, or the first message */

    struct http_writer writer;
    int failure_status; /* in place of the error code's */
    bool began;         /* the reply */
    bool replied;       /* in full */
    bool last;          /* of its connection */

    bool asked_for_body;
    struct fiber_lock writing;
    struct fiber_group attendant;
    int attendant_fds[2];
    json_object *keepalive;
};

void e2b_call_init(struct e2b_call *call, const struct e2b_server *server, struct client *client,
                   struct http_reader *reader);
int e2b_call_read_head(struct e2b_call *call, struct error *err);
int e2b_call_read_body(struct e2b_call *call, struct error *err);

/* Ends the reply, with `failure` if that is set. Returns whether another request may follow. */
bool e2b_call_finish(struct e2b_call *call, const struct error *failure);

/* NULL if absent. */
const char *e2b_call_header(const struct e2b_call *call, const char *name);
const char *e2b_call_query(const struct e2b_call *call, const char *name);

/* Leaves `value` alone if the parameter is absent. */
int e2b_call_query_number(const struct e2b_call *call, const char *name, uint64_t *value,
                          struct error *err);

/* From Connect-Timeout-Ms; 0 for none. */
int64_t e2b_call_timeout_ms(const struct e2b_call *call);

/* Gives the failure that is in `err`, or is about to be, one of the statuses above. Returns -1. */
int e2b_call_fail_as(struct e2b_call *call, int status);

/* Fails with E2B_UNSUPPORTED. `what` is the subject of a sentence. */
int e2b_unsupported(struct e2b_call *call, const char *what, struct error *err);

/*
 * fields_read(), but `unsupported`, which ends with NULL, names further fields that are refused as
 * such unless they are empty.
 */
int e2b_read_fields(json_object *body, const struct field *fields, const char *const *unsupported,
                    struct error *err);

/* Takes over `body`. A handler that sends no reply gives 204, or the empty message of Connect. */
int e2b_reply(struct e2b_call *call, int status, json_object *body, struct error *err);

/* Starts a reply, to which headers may be added before e2b_reply() or e2b_begin_body(). */
void e2b_start_reply(struct e2b_call *call, int status);
int e2b_begin_body(struct e2b_call *call, const char *content_type, struct error *err);

/* Sends the next message of a stream, or line, and takes it over. */
int e2b_send(struct e2b_call *call, json_object *message, struct error *err);

/*
 * For a reply that lasts: from now on, the call's requests to the daemon fail when its client
 * leaves. Once the reply has begun, `keepalive` (JSON, or NULL) is sent as often as the client
 * asks.
 */
int e2b_attend(struct e2b_call *call, const char *keepalive, struct error *err);
