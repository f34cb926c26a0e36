/*
 * A buffered, non-blocking socket or pipe whose calls read as blocking ones (see wait.h).
 * One reader and one writer may use it at the same time. The stream owns `fd`.
 *
 * Failures are ERROR_CLOSED (the peer left), ERROR_TIMEOUT and ERROR_CANCELLED.
 */
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include "base/error.h"
#include "base/wait.h"
#include "base/wire.h"

/* Stands in for a stream's descriptor, as TLS does. It does its own waiting, and writes in full. */
struct stream_layer {
    ssize_t (*read)(struct stream_layer *layer, void *data, size_t size, struct error *err);
    int (*write)(struct stream_layer *layer, const struct iovec *parts, size_t count,
                 struct error *err);
};

struct stream {
    int fd;
    int cancel_fd;    /* waits end when this other socket's peer closes; -1 for none */
    int64_t deadline; /* for all waits */
    int64_t idle_ms;  /* the longest single wait; 0 for no limit */
    struct buffer input;
    size_t consumed;            /* of `input` */
    struct stream_layer *layer; /* borrowed; usually NULL */
};

#define STREAM_CLOSED ((struct stream){.fd = -1, .cancel_fd = -1, .deadline = NO_DEADLINE})

struct stream stream_from_fd(int fd);
void stream_close(struct stream *stream);

/* What has been read and not consumed, valid until the next call that reads. */
struct bytes stream_buffered(const struct stream *stream);
void stream_consume(struct stream *stream, size_t size);

/* Waits for more and buffers it. Returns how many bytes came, or 0 at the end. */
ssize_t stream_fill(struct stream *stream, struct error *err);

/* Waits until `size` bytes are buffered. An earlier end is ERROR_CLOSED. */
int stream_fill_to(struct stream *stream, size_t size, struct error *err);

/* Returns from 1 to `size` bytes, or 0 at the end. */
ssize_t stream_read(struct stream *stream, void *data, size_t size, struct error *err);

int stream_write(struct stream *stream, const void *data, size_t size, struct error *err);

/* Uses up `parts`. */
int stream_writev(struct stream *stream, struct iovec *parts, size_t count, struct error *err);

/* The frame (wire.h) is valid until the next call that reads. Past `limit` is ERROR_TOO_LARGE. */
int stream_read_frame(struct stream *stream, size_t limit, struct wire_field *frame,
                      struct error *err);
int stream_write_frame(struct stream *stream, uint16_t type, struct bytes value, struct error *err);
