#include "vmm/virtio/vsock_stream.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fd.h"

enum {
    NO_MORE_RECEIVING = VIRTIO_VSOCK_SHUTDOWN_RCV,
    NO_MORE_SENDING = VIRTIO_VSOCK_SHUTDOWN_SEND,
    CLOSED = NO_MORE_RECEIVING | NO_MORE_SENDING,
};

struct vsock_stream *vsock_stream_new(int fd, uint32_t host_port, uint32_t guest_port)
{
    struct vsock_stream *stream = NEW(struct vsock_stream);

    stream->fd = fd;
    stream->host_port = host_port;
    stream->guest_port = guest_port;
    stream->readable = true;
    stream->guest_window = VSOCK_FIRST_CREDIT;
    return stream;
}

struct vsock_stream *vsock_stream_accept(int fd, const struct virtio_vsock_hdr *request)
{
    struct vsock_stream *stream = vsock_stream_new(fd, request->dst_port, request->src_port);

    stream->outbound = true;
    stream->guest_window = request->buf_alloc;
    return stream;
}

void vsock_stream_free(struct vsock_stream *stream)
{
    fd_close(&stream->fd);
    buffer_free(&stream->backlog);
    free(stream);
}

bool vsock_stream_is_known(const struct vsock_stream *stream)
{
    return stream->announced || stream->outbound;
}

bool vsock_stream_is_done(const struct vsock_stream *stream)
{
    return stream->ended && stream->backlog.size == 0;
}

/* ---- From the guest to the socket */

/* Returns how many bytes need no more keeping. That is all of them once nobody is reading. */
static size_t forward(struct vsock_stream *stream, struct iovec *pieces, size_t count, size_t size)
{
    const struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
    ssize_t done = (ssize_t)size;

    if (!(stream->host_shutdown & NO_MORE_RECEIVING))
        done = sendmsg(stream->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (done < 0 && errno == EAGAIN)
        return 0;
    if (done < 0) {
        stream->host_shutdown |= NO_MORE_RECEIVING;
        done = (ssize_t)size;
    }
    stream->forwarded += done;
    return (size_t)done;
}

static void forward_backlog(struct vsock_stream *stream)
{
    struct iovec all = {stream->backlog.data, stream->backlog.size};

    if (all.iov_len == 0)
        return;
    buffer_consume(&stream->backlog, forward(stream, &all, 1, all.iov_len));
    if (stream->backlog.size == 0)
        buffer_free(&stream->backlog);
}

/* The end of the guest's bytes is passed on after the last of them. A close needs no half-close. */
static void forward_shutdown(struct vsock_stream *stream)
{
    uint32_t due = stream->guest_shutdown & ~stream->guest_shutdown_told;

    if (stream->backlog.size > 0)
        due &= ~NO_MORE_SENDING;
    else if (stream->guest_shutdown == CLOSED && stream->ended)
        return;
    if (due)
        shutdown(stream->fd, due == CLOSED            ? SHUT_RDWR
                             : due == NO_MORE_SENDING ? SHUT_WR
                                                      : SHUT_RD);
    stream->guest_shutdown_told |= due;
}

static void receive_data(struct vsock_stream *stream, struct span payload)
{
    if (stream->guest_shutdown & NO_MORE_SENDING ||
        payload.size > VSOCK_WINDOW - stream->backlog.size) {
        stream->aborted = true;
        return;
    }
    if (stream->backlog.size == 0 && payload.size > 0) {
        struct iovec pieces[SPAN_MAX_SEGMENTS];

        span_take(&payload, forward(stream, pieces, span_list(payload, pieces), payload.size));
    }
    for (struct iovec piece; span_next(&payload, &piece);)
        buffer_append(&stream->backlog, piece.iov_base, piece.iov_len);
}

static void end(struct vsock_stream *stream)
{
    stream->ended = true;
    stream->guest_shutdown = CLOSED;
    forward_shutdown(stream);
}

void vsock_stream_receive(struct vsock_stream *stream, const struct virtio_vsock_hdr *header,
                          struct span payload)
{
    if (stream->aborted && header->op != VIRTIO_VSOCK_OP_RST)
        return;
    stream->guest_window = header->buf_alloc;
    stream->guest_consumed = header->fwd_cnt;

    switch (header->op) {
    case VIRTIO_VSOCK_OP_RESPONSE:
    case VIRTIO_VSOCK_OP_CREDIT_UPDATE:
        break;
    case VIRTIO_VSOCK_OP_CREDIT_REQUEST:
        stream->credit_asked = true;
        break;
    case VIRTIO_VSOCK_OP_RW:
        receive_data(stream, payload);
        break;
    case VIRTIO_VSOCK_OP_SHUTDOWN:
        stream->guest_shutdown |= header->flags & CLOSED;
        forward_shutdown(stream);
        break;
    case VIRTIO_VSOCK_OP_RST:
        end(stream);
        break;
    default:
        stream->aborted = true;
    }
}

/* ---- The socket's events */

/* A socket is writable again each time that its peer reads, so that is asked for only in need. */
uint32_t vsock_stream_interest(const struct vsock_stream *stream)
{
    return EPOLLIN | EPOLLRDHUP | (stream->backlog.size > 0 ? EPOLLOUT : 0);
}

static bool has_bytes_waiting(int fd)
{
    uint8_t byte;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1}, .msg_iovlen = 1};

    return recvmsg(fd, &message, MSG_DONTWAIT | MSG_PEEK) > 0;
}

void vsock_stream_notice(struct vsock_stream *stream, uint32_t events)
{
    if (events & (EPOLLIN | EPOLLRDHUP | EPOLLHUP | EPOLLERR))
        stream->readable = true;
    if (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR))
        stream->end_ahead = true;
    if (events & (EPOLLHUP | EPOLLERR)) {
        stream->host_shutdown |= NO_MORE_RECEIVING;
        /* Callers that gave up on a guest that is paused or booting must not use up the limit. */
        if (!stream->announced && !stream->outbound && !has_bytes_waiting(stream->fd))
            end(stream);
    }
    forward_backlog(stream);
    forward_shutdown(stream);
}

/* ---- From the socket to the guest */

uint32_t vsock_stream_credit(const struct vsock_stream *stream)
{
    uint32_t in_flight = stream->sent - stream->guest_consumed;

    return in_flight < stream->guest_window ? stream->guest_window - in_flight : 0;
}

enum virtio_vsock_op vsock_stream_next_op(const struct vsock_stream *stream)
{
    bool inward_done =
        stream->host_shutdown & NO_MORE_SENDING || stream->guest_shutdown & NO_MORE_RECEIVING;
    bool outward_done =
        stream->guest_shutdown & NO_MORE_SENDING || stream->host_shutdown & NO_MORE_RECEIVING;

    if (stream->ended)
        return VIRTIO_VSOCK_OP_INVALID;
    if (!stream->announced)
        return stream->outbound ? VIRTIO_VSOCK_OP_RESPONSE : VIRTIO_VSOCK_OP_REQUEST;
    /* Linux takes a reset as a clean end, and keeps what it has received. */
    if (stream->aborted || (inward_done && outward_done))
        return VIRTIO_VSOCK_OP_RST;
    if (!inward_done && stream->readable && vsock_stream_credit(stream) > 0)
        return VIRTIO_VSOCK_OP_RW;
    if (stream->host_shutdown != stream->host_shutdown_told)
        return VIRTIO_VSOCK_OP_SHUTDOWN;
    if (stream->credit_asked || stream->forwarded - stream->forwarded_told >= VSOCK_WINDOW / 2)
        return VIRTIO_VSOCK_OP_CREDIT_UPDATE;
    return VIRTIO_VSOCK_OP_INVALID;
}

size_t vsock_stream_read(struct vsock_stream *stream, struct iovec *pieces, size_t count)
{
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
    ssize_t size = recvmsg(stream->fd, &message, MSG_DONTWAIT);
    size_t room = 0;

    if (size < 0 && errno == EAGAIN) {
        stream->readable = false;
        return 0;
    }
    if (size <= 0) {
        stream->host_shutdown |= size == 0 ? NO_MORE_SENDING : CLOSED;
        return 0;
    }
    /* A short read has emptied the socket, and more bytes will bring another event. */
    for (size_t i = 0; i < count; i++)
        room += pieces[i].iov_len;
    stream->readable = (size_t)size == room || stream->end_ahead;
    return (size_t)size;
}

struct virtio_vsock_hdr vsock_stream_send(struct vsock_stream *stream, enum virtio_vsock_op op,
                                          uint32_t size)
{
    stream->announced = true;
    stream->sent += size;
    stream->forwarded_told = stream->forwarded;
    stream->credit_asked = false;
    if (op == VIRTIO_VSOCK_OP_SHUTDOWN)
        stream->host_shutdown_told = stream->host_shutdown;
    if (op == VIRTIO_VSOCK_OP_RST)
        end(stream);

    return (struct virtio_vsock_hdr){
        .src_cid = VSOCK_HOST_CID,
        .dst_cid = VSOCK_GUEST_CID,
        .src_port = stream->host_port,
        .dst_port = stream->guest_port,
        .len = size,
        .type = VIRTIO_VSOCK_TYPE_STREAM,
        .op = op,
        .flags = op == VIRTIO_VSOCK_OP_SHUTDOWN ? stream->host_shutdown : 0,
        .buf_alloc = VSOCK_WINDOW,
        .fwd_cnt = stream->forwarded,
    };
}
