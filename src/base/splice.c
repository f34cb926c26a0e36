#include "base/splice.h"

#include <sys/socket.h>

#include "base/fiber.h"
#include "base/pace.h"

enum {
    /* How long what a side sent before it left may wait for the other to read it. */
    LAST_WORDS_MS = 5 * 60 * 1000
};

struct direction {
    struct stream *from;
    struct stream to; /* borrows the descriptor, and has limits of its own */
};

static int deliver(struct stream *to, struct bytes data)
{
    struct iovec rest = {(void *)data.data, data.size};
    struct error err;

    if (stream_writev(to, &rest, 1, &err) == 0)
        return 0;
    if (err.code != ERROR_CANCELLED)
        return -1;
    to->cancel_fd = -1;
    to->idle_ms = LAST_WORDS_MS;
    return stream_writev(to, &rest, 1, &err);
}

static void carry(void *argument)
{
    struct direction *direction = argument;
    struct stream *from = direction->from;
    struct error err;

    while (stream_buffered(from).size > 0 || stream_fill(from, &err) > 0) {
        struct bytes data = stream_buffered(from);

        if (deliver(&direction->to, data) < 0) {
            shutdown(from->fd, SHUT_RD);
            break;
        }
        stream_consume(from, data.size);
        pace(data.size);
    }
    shutdown(direction->to.fd, SHUT_WR);
}

/* Each wait watches the opposite socket too, so neither direction outlasts a side that has gone. */
static struct direction direction_between(struct stream *from, const struct stream *to)
{
    struct direction direction = {from, stream_from_fd(to->fd)};

    from->deadline = NO_DEADLINE;
    from->idle_ms = 0;
    from->cancel_fd = to->fd;
    direction.to.cancel_fd = from->fd;
    return direction;
}

void splice_streams(struct stream *one, struct stream *other)
{
    struct direction forth = direction_between(one, other);
    struct direction back = direction_between(other, one);
    struct fiber_group group = {0};

    fiber_group_spawn(&group, carry, &back);
    carry(&forth);
    fiber_group_wait(&group);
}
