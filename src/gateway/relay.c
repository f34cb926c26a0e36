#include "gateway/relay.h"

#include <sys/socket.h>

void relay_both(relay_way *up, relay_way *down, void *context)
{
    struct fiber_group other = {0};

    fiber_group_spawn(&other, down, context);
    up(context);
    fiber_group_wait(&other);
}

void relay_copy(struct leg *from, struct leg *to)
{
    struct error err;
    ssize_t count;

    do {
        struct bytes data = stream_buffered(&from->stream);

        /* The other way goes on: a peer that has stopped reading may still have said why. */
        if (stream_write(&to->stream, data.data, data.size, &err) < 0) {
            shutdown(from->in.fd, SHUT_RD);
            return;
        }
        stream_consume(&from->stream, data.size);
        count = stream_fill(&from->stream, &err);
    } while (count > 0);

    if (count == 0)
        leg_finish(to);
    else if (err.code !=
             ERROR_CANCELLED) /* else `to` has gone, and its last bytes are on their way */
        leg_cut(to);
}
