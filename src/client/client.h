/*
 * A client of the daemon's API, shared by all front ends. Calls wait as base/wait.h does, so fibers
 * may use one client at the same time; each request in flight has a connection of its own.
 *
 * A route is written as the API's documentation writes it: "GET /v1/sandboxes/%s/files?path=%s".
 * It takes %s, which is percent-encoded, and %lld. A query parameter given NULL is left out.
 * A reply of 4xx or 5xx becomes the daemon's own error, whose message may quote a guest.
 */
#pragma once

#include <sys/types.h>

#include "base/json.h"
#include "base/stream.h"

#define OWNER_VARIABLE "HUTCH_OWNER"

/* One request and its reply. */
struct exchange;

#define AUTO_EXCHANGE AUTO(exchange_close)

struct client {
    char *socket_path;
    const char *owner;     /* for whom it acts, at first $HUTCH_OWNER; NULL for the user */
    int64_t deadline;      /* for requests begun from now on */
    int cancel_fd;         /* likewise: they fail when this socket's peer closes; -1 for none */
    struct exchange *idle; /* a connection kept for the next request */
};

/* Connects to nothing yet. */
struct client client_at(const char *socket_path);
void client_close(struct client *client);

/*
 * Makes sure that a daemon listens, and tells its process id. ERROR_UNAVAILABLE means that none
 * does, and ERROR_DENIED that this user may not reach it.
 */
int client_connect(struct client *client, pid_t *daemon_pid, struct error *err);

/* Sends `body`, which may be NULL, and returns the reply. One without content reads as {}. */
json_object *client_call(struct client *client, struct error *err, json_object *body,
                         const char *route, ...) PRINTF_LIKE(4, 5);

/* Reads every page of a list, and returns the array that the pages hold under `key`. */
json_object *client_list(struct client *client, struct error *err, const char *key,
                         const char *route, ...) PRINTF_LIKE(4, 5);

/* Sends `body`, which may be NULL, and returns once a successful reply has begun. */
struct exchange *client_open(struct client *client, struct error *err, json_object *body,
                             const char *route, ...) PRINTF_LIKE(4, 5);

/* Begins a request with a raw body: exchange_write() sends it, and exchange_end_upload() ends it.
 */
struct exchange *client_upload(struct client *client, struct error *err, const char *route, ...)
    PRINTF_LIKE(3, 4);

/* The same, with one more header. */
struct exchange *client_upload_with(struct client *client, struct error *err, const char *header,
                                    const char *value, const char *route, ...) PRINTF_LIKE(5, 6);

/* Makes `stream`, which the caller then owns, a connection to a TCP port in a guest. */
int client_open_port(struct client *client, const char *sandbox, uint16_t port,
                     struct stream *stream, struct error *err);

int exchange_write(struct exchange *exchange, struct bytes data, struct error *err);

/* Returns the reply, as client_call() does. */
json_object *exchange_end_upload(struct exchange *exchange, struct error *err);

/* Ends an upload whose reply is a stream, and returns once that has begun. */
int exchange_await_stream(struct exchange *exchange, struct error *err);

/* The next piece of the reply's body, valid until the next call. It is empty at the end. */
int exchange_read(struct exchange *exchange, struct bytes *piece, struct error *err);

/* The next line of a stream. An "error" event fails the call, as does reading past the last. */
json_object *exchange_read_event(struct exchange *exchange, struct error *err);

/* Makes a call that another fiber has in progress on the exchange fail, and all later ones. */
void exchange_interrupt(struct exchange *exchange);

/* Closing in the middle of a reply tells the daemon that its client has gone. */
void exchange_close(struct exchange **variable);

/* Whether an event of a stream has this "type". */
bool event_is(json_object *event, const char *type);
