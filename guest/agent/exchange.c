#include "agent/exchange.h"

#include <sys/eventfd.h>

enum {
    LARGE_QUEUE = 64 * KIB
};

/* Far enough to be for ever, and near enough not to overflow. */
#define LONGEST_TIMEOUT_MS (UINT64_C(1) << 42)

uint64_t exchange_number(const struct exchange *exchange, enum agent_field field)
{
    return wire_u64(exchange->request, field, 0);
}

bool exchange_flag(const struct exchange *exchange, enum agent_field field)
{
    return exchange_number(exchange, field) != 0;
}

const char *exchange_string(const struct exchange *exchange, enum agent_field field)
{
    return wire_string(exchange->request, field);
}

bool exchange_has(const struct exchange *exchange, enum agent_field field)
{
    struct bytes value;

    return wire_find(exchange->request, field, &value);
}

int64_t exchange_deadline(const struct exchange *exchange)
{
    uint64_t timeout_ms = exchange_number(exchange, AGENT_FIELD_TIMEOUT_MS);

    return timeout_ms ? clock_deadline((int64_t)MIN(timeout_ms, LONGEST_TIMEOUT_MS)) : NO_DEADLINE;
}

int exchange_flush(struct exchange *exchange, struct error *err)
{
    size_t size = exchange->queue.size;

    exchange->queue.size = 0;
    if (stream_write(&exchange->stream, exchange->queue.data, size, err) < 0) {
        exchange->finished = true;
        return -1;
    }
    return 0;
}

int exchange_flush_if_large(struct exchange *exchange, struct error *err)
{
    return exchange->queue.size >= LARGE_QUEUE ? exchange_flush(exchange, err) : 0;
}

int exchange_send_data(struct exchange *exchange, struct bytes data, struct error *err)
{
    for (size_t done = 0; done < data.size; done += AGENT_MAX_DATA) {
        wire_put(&exchange->queue, AGENT_DATA, data.data + done,
                 MIN(data.size - done, AGENT_MAX_DATA));
        if (exchange_flush_if_large(exchange, err) < 0)
            return -1;
    }
    return 0;
}

static bool frame_has_arrived(const struct exchange *exchange)
{
    struct bytes buffered = stream_buffered(&exchange->stream);
    struct wire_field frame;

    return wire_next(&buffered, &frame);
}

int exchange_read_frame(struct exchange *exchange, struct wire_field *frame, struct error *err)
{
    if (!frame_has_arrived(exchange) && exchange_flush(exchange, err) < 0)
        return -1;
    return stream_read_frame(&exchange->stream, AGENT_MAX_FRAME, frame, err);
}

int exchange_read_data(struct exchange *exchange, struct bytes *data, struct error *err)
{
    struct wire_field frame;

    do {
        if (exchange_read_frame(exchange, &frame, err) < 0)
            return -1;
        if (frame.tag == AGENT_END)
            return 0;
        if (frame.tag != AGENT_DATA)
            return error_set(err, ERROR_INVALID, "message %u came in a run of data", frame.tag);
    } while (frame.value.size == 0);
    *data = frame.value;
    return 1;
}

/* vsock reports a peer's close as POLLRDHUP alone. */
static struct pollfd departure_of(const struct exchange *exchange)
{
    return (struct pollfd){.fd = exchange->stream.fd, .events = POLLRDHUP};
}

static int abandon(struct exchange *exchange, struct error *err)
{
    exchange->finished = true;
    return error_set(err, ERROR_CLOSED, "the connection was closed");
}

/* Returns whether `departure` came. */
static bool wait_for_news(struct exchange *exchange, struct pollfd departure, int fd,
                          int64_t deadline)
{
    struct pollfd fds[] = {
        departure,
        {.fd = exchange->wake_fd, .events = POLLIN},
        {.fd = fd, .events = POLLIN},
    };
    eventfd_t wakes;

    /* wait_for() would start a timer even for NO_DEADLINE. */
    if (deadline == NO_DEADLINE)
        poll(fds, ARRAY_SIZE(fds), -1);
    else
        wait_for(fds, ARRAY_SIZE(fds), deadline);
    if (fds[1].revents)
        eventfd_read(exchange->wake_fd, &wakes);
    return fds[0].revents != 0;
}

int exchange_wait(struct exchange *exchange, int fd, int64_t deadline, struct error *err)
{
    if (exchange_flush(exchange, err) < 0)
        return -1;
    return wait_for_news(exchange, departure_of(exchange), fd, deadline) ? abandon(exchange, err)
                                                                         : 0;
}

void exchange_wait_alone(struct exchange *exchange, int fd, int64_t deadline)
{
    wait_for_news(exchange, (struct pollfd){.fd = -1}, fd, deadline);
}

int exchange_check(struct exchange *exchange, struct error *err)
{
    struct pollfd departure = departure_of(exchange);

    return poll(&departure, 1, 0) > 0 ? abandon(exchange, err) : 0;
}
