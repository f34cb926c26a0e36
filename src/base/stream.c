#include "base/stream.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"

/* Reads start small, so that an idle connection is cheap, and grow while they come back full. */
enum {
    FIRST_READ = 4 * KIB,
    LARGEST_READ = 256 * KIB
};

struct stream stream_from_fd(int fd)
{
    struct stream stream = STREAM_CLOSED;

    stream.fd = fd;
    return stream;
}

void stream_close(struct stream *stream)
{
    fd_close(&stream->fd);
    buffer_free(&stream->input);
    stream->consumed = 0;
}

/* Called when a read or write has failed. Returns 0 if it is worth another try. */
static int recover(struct stream *stream, short events, struct error *err)
{
    if (errno == EINTR)
        return 0;
    if (errno == EPIPE || errno == ECONNRESET || errno == ENOTCONN)
        return error_set(err, ERROR_CLOSED, "the connection was closed");
    if (errno != EAGAIN)
        return error_errno(err, events == POLLIN ? "read" : "write");

    struct pollfd fds[] = {{.fd = stream->fd, .events = events}, {.fd = stream->cancel_fd}};
    int64_t idle_deadline = stream->idle_ms > 0 ? clock_deadline(stream->idle_ms) : NO_DEADLINE;

    if (wait_for(fds, ARRAY_SIZE(fds), MIN(stream->deadline, idle_deadline)) == 0)
        return error_set(err, ERROR_TIMEOUT, "timed out");
    if (fds[1].revents)
        return error_set(err, ERROR_CANCELLED, "the client went away");
    return 0;
}

static ssize_t read_some(struct stream *stream, void *data, size_t size, struct error *err)
{
    ssize_t count;

    if (stream->layer)
        return stream->layer->read(stream->layer, data, size, err);
    while ((count = read(stream->fd, data, size)) < 0)
        if (recover(stream, POLLIN, err) < 0)
            return -1;
    return count;
}

struct bytes stream_buffered(const struct stream *stream)
{
    if (stream->consumed == stream->input.size)
        return (struct bytes){0};
    return (struct bytes){stream->input.data + stream->consumed,
                          stream->input.size - stream->consumed};
}

void stream_consume(struct stream *stream, size_t size)
{
    stream->consumed += MIN(size, stream->input.size - stream->consumed);
}

ssize_t stream_fill(struct stream *stream, struct error *err)
{
    struct buffer *input = &stream->input;
    size_t wanted = MIN(MAX(2 * input->size, FIRST_READ), LARGEST_READ);

    buffer_consume(input, stream->consumed);
    stream->consumed = 0;

    uint8_t *room = buffer_reserve(input, wanted);
    ssize_t count = read_some(stream, room, input->capacity - input->size, err);
    if (count > 0)
        input->size += (size_t)count;
    return count;
}

ssize_t stream_read(struct stream *stream, void *data, size_t size, struct error *err)
{
    struct bytes buffered = stream_buffered(stream);

    if (buffered.size == 0)
        return read_some(stream, data, size, err);
    size = MIN(size, buffered.size);
    memcpy(data, buffered.data, size);
    stream_consume(stream, size);
    return (ssize_t)size;
}

int stream_writev(struct stream *stream, struct iovec *parts, size_t count, struct error *err)
{
    if (stream->layer)
        return stream->layer->write(stream->layer, parts, count, err);
    while (count > 0) {
        struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};
        ssize_t sent = sendmsg(stream->fd, &message, MSG_NOSIGNAL);

        if (sent < 0 && errno == ENOTSOCK)
            sent = writev(stream->fd, parts, (int)count);
        if (sent < 0) {
            if (recover(stream, POLLOUT, err) < 0)
                return -1;
            continue;
        }

        size_t left = (size_t)sent;
        for (; count > 0 && left >= parts->iov_len; parts++, count--)
            left -= parts->iov_len;
        if (count > 0)
            *parts = (struct iovec){(char *)parts->iov_base + left, parts->iov_len - left};
    }
    return 0;
}

int stream_write(struct stream *stream, const void *data, size_t size, struct error *err)
{
    struct iovec part = {(void *)data, size};

    return size > 0 ? stream_writev(stream, &part, 1, err) : 0;
}

int stream_fill_to(struct stream *stream, size_t size, struct error *err)
{
    while (stream_buffered(stream).size < size) {
        ssize_t count = stream_fill(stream, err);

        if (count <= 0)
            return count < 0 ? -1 : error_set(err, ERROR_CLOSED, "the connection was closed");
    }
    return 0;
}

int stream_read_frame(struct stream *stream, size_t limit, struct wire_field *frame,
                      struct error *err)
{
    uint32_t size;

    if (stream_fill_to(stream, WIRE_HEADER_SIZE, err) < 0)
        return -1;
    wire_decode_header(stream_buffered(stream).data, &frame->tag, &size);
    if (size > limit)
        return error_set(err, ERROR_TOO_LARGE, "a message of %u bytes is past the limit of %zu",
                         size, limit);
    if (stream_fill_to(stream, WIRE_HEADER_SIZE + (size_t)size, err) < 0)
        return -1;
    frame->value = (struct bytes){stream_buffered(stream).data + WIRE_HEADER_SIZE, size};
    stream_consume(stream, WIRE_HEADER_SIZE + (size_t)size);
    return 0;
}

int stream_write_frame(struct stream *stream, uint16_t type, struct bytes value, struct error *err)
{
    uint8_t header[WIRE_HEADER_SIZE];
    struct iovec parts[] = {{header, sizeof(header)}, {(void *)value.data, value.size}};

    wire_encode_header(header, type, (uint32_t)value.size);
    return stream_writev(stream, parts, ARRAY_SIZE(parts), err);
}
