/*
 * One connection from the daemon, as a request's handler sees it. One thread owns it.
 *
 * Each write to vsock is an exit from the guest, so frames are queued, and sent when there are
 * many or when the thread is about to wait.
 */
#pragma once

#include "base/stream.h"
#include "hutch/agent_protocol.h"

struct exchange {
    struct stream stream;
    struct bytes request; /* valid until the handler returns */
    struct buffer answer; /* the fields of AGENT_DONE, which follows a handler's success */
    struct buffer queue;  /* whole frames; add to it with wire_begin() and wire_end() */
    int wake_fd;          /* an eventfd, by which other threads end exchange_wait() */
    bool finished;        /* the connection carries no more frames */
};

typedef int exchange_handler(struct exchange *exchange, struct error *err);

/* The request's fields. An absent one is 0, false or NULL. */
uint64_t exchange_number(const struct exchange *exchange, enum agent_field field);
bool exchange_flag(const struct exchange *exchange, enum agent_field field);
const char *exchange_string(const struct exchange *exchange, enum agent_field field);
bool exchange_has(const struct exchange *exchange, enum agent_field field);

/* When TIMEOUT_MS from now is, or NO_DEADLINE if it is absent or 0. */
int64_t exchange_deadline(const struct exchange *exchange);

int exchange_flush(struct exchange *exchange, struct error *err);
int exchange_flush_if_large(struct exchange *exchange, struct error *err);
int exchange_send_data(struct exchange *exchange, struct bytes data, struct error *err);

/* The frame is valid until the next read. */
int exchange_read_frame(struct exchange *exchange, struct wire_field *frame, struct error *err);

/* Returns 1 with the next piece of a run of data, which is never empty, or 0 at its end. */
int exchange_read_data(struct exchange *exchange, struct bytes *data, struct error *err);

/*
 * Waits until woken, until `fd` (unless -1) is readable, or until the deadline. Fails with
 * ERROR_CLOSED when the daemon has left.
 */
int exchange_wait(struct exchange *exchange, int fd, int64_t deadline, struct error *err);

/* The same, for work that must be seen through after the daemon has left. */
void exchange_wait_alone(struct exchange *exchange, int fd, int64_t deadline);

/* Fails as exchange_wait() does, without waiting. For long work that sends nothing. */
int exchange_check(struct exchange *exchange, struct error *err);
