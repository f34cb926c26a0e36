#include "agent/port.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/fd.h"

enum {
    CONNECT_TIMEOUT_S = 30,
    RELAY_STEP = 128 * KIB,
};

/* One direction of the relay. It reads only when it has passed on all that it read before. */
struct flow {
    struct buffer held;
    bool ended;
};

static int connect_to(const void *address, socklen_t size)
{
    const struct timeval timeout = {.tv_sec = CONNECT_TIMEOUT_S};
    const int on = 1;
    AUTO_FD int fd =
        socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) < 0 ||
        connect(fd, address, size) < 0)
        return -1;
    return fd_take(&fd);
}

static int connect_to_loopback(uint16_t port, struct error *err)
{
    const struct sockaddr_in ipv4 = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const struct sockaddr_in6 ipv6 = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    int fd = connect_to(&ipv4, sizeof(ipv4));

    if (fd >= 0)
        return fd;
    if (errno == EINPROGRESS)
        return error_set(err, ERROR_TIMEOUT, "the server on port %u accepts no connections", port);
    if (errno != ECONNREFUSED)
        return error_errno(err, "connecting to port %u", port);
    if ((fd = connect_to(&ipv6, sizeof(ipv6))) < 0)
        return error_set(err, ERROR_CONFLICT,
                         "nothing listens on port %u in the sandbox; start the server first", port);
    return fd;
}

/* Moves what it can without waiting. False if the relay cannot go on. */
static bool advance(struct flow *flow, const struct pollfd *from, const struct pollfd *to)
{
    struct buffer *held = &flow->held;
    ssize_t count;

    if (!flow->ended && held->size == 0 && from->revents & (POLLIN | POLLHUP | POLLERR)) {
        count = recv(from->fd, buffer_reserve(held, RELAY_STEP), RELAY_STEP, MSG_DONTWAIT);
        if (count < 0)
            return errno == EAGAIN;
        held->size = (size_t)count;
        if ((flow->ended = count == 0))
            shutdown(to->fd, SHUT_WR);
    }
    if (held->size == 0)
        return true;
    count = send(to->fd, held->data, held->size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0) {
        buffer_consume(held, (size_t)count);
    } else if (errno != EAGAIN) {
        /* It reads no more, but what it has already sent, such as a refusal, must still arrive. */
        held->size = 0;
        flow->ended = true;
    }
    return true;
}

/* Flow i reads from fds[i] and writes to the other. Index 0 is the daemon. */
static void relay(const int fds[2], struct flow flows[2])
{
    while (!flows[0].ended || !flows[1].ended) {
        struct pollfd ends[2];

        for (int i = 0; i < 2; i++) {
            bool reads = !flows[i].ended && flows[i].held.size == 0;
            bool writes = flows[!i].held.size > 0;

            /* POLLHUP cannot be masked, so an end with nothing to do is left out. */
            ends[i] = (struct pollfd){.fd = reads || writes ? fds[i] : -1,
                                      .events = (reads ? POLLIN : 0) | (writes ? POLLOUT : 0)};
        }
        poll(ends, ARRAY_SIZE(ends), -1);
        for (int i = 0; i < 2; i++)
            ends[i].fd = fds[i];
        if (!advance(&flows[0], &ends[0], &ends[1]) || !advance(&flows[1], &ends[1], &ends[0]))
            return;
    }
}

int serve_port_connect(struct exchange *exchange, struct error *err)
{
    uint64_t port = exchange_number(exchange, AGENT_FIELD_PORT);

    if (port == 0 || port > UINT16_MAX)
        return error_set(err, ERROR_INVALID, "ports are numbered from 1 to %u", UINT16_MAX);

    AUTO_FD int server = connect_to_loopback((uint16_t)port, err);
    if (server < 0)
        return -1;
    wire_put(&exchange->queue, AGENT_DONE, NULL, 0);
    exchange->finished = true;
    if (exchange_flush(exchange, err) < 0)
        return -1;

    struct bytes sent_ahead = stream_buffered(&exchange->stream);
    struct flow flows[2] = {0};

    buffer_append(&flows[0].held, sent_ahead.data, sent_ahead.size);
    relay((int[]){exchange->stream.fd, server}, flows);
    buffer_free(&flows[0].held);
    buffer_free(&flows[1].held);
    return 0;
}
