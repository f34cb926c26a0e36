#include "agent/relay.h"

#include <errno.h>
#include <sys/socket.h>

enum {
    RELAY_STEP = 128 * KIB
};

/* One direction of the relay. It reads only when it has passed on all that it read before. */
struct flow {
    struct buffer held;
    bool ended;
};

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

/* Flow i reads from fds[i] and writes to the other. */
static bool run(const int fds[2], struct flow flows[2])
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
            return false;
    }
    return true;
}

bool relay_sockets(struct stream *host, int guest_fd)
{
    struct bytes sent_ahead = stream_buffered(host);
    struct flow flows[2] = {0};

    buffer_append(&flows[0].held, sent_ahead.data, sent_ahead.size);

    bool whole = run((int[]){host->fd, guest_fd}, flows);
    buffer_free(&flows[0].held);
    buffer_free(&flows[1].held);
    return whole;
}
