#include "agent/process/requests.h"

#include <signal.h>

#include "agent/workload.h"

enum {
    FIRST_NEWS_MS = 100
};

static int send_output_frame(struct exchange *exchange, struct observer *observer, size_t stream,
                             uint64_t origin, uint64_t end, struct error *err)
{
    struct buffer *queue = &exchange->queue;
    size_t frame = wire_begin(queue, AGENT_OUTPUT);
    size_t data = wire_begin(queue, AGENT_FIELD_DATA);
    uint64_t offset = observer_read(observer, stream, end, queue);

    wire_end(queue, data);
    wire_put_u64(queue, AGENT_FIELD_STREAM, stream + 1);
    wire_put_u64(queue, AGENT_FIELD_OFFSET, offset - origin);
    wire_end(queue, frame);
    return exchange_flush_if_large(exchange, err);
}

int serve_new_output(struct exchange *exchange, struct observer *observer,
                     const struct process_view *view, const struct output_window *window,
                     struct error *err)
{
    for (size_t stream = 0; stream < PROCESS_STREAMS; stream++) {
        uint64_t origin = window->origins[stream];
        uint64_t size = MIN(view->sizes[stream] - origin, window->limit);

        while (observer->offsets[stream] < origin + size)
            if (send_output_frame(exchange, observer, stream, origin, origin + size, err) < 0)
                return -1;
        if (size == window->limit)
            observer_seek(observer, stream, OBSERVER_IGNORES);
    }
    return 0;
}

/* Sends output until the process exits or the deadline passes, and answers with its record. */
static int follow(struct exchange *exchange, struct observer *observer, int64_t deadline,
                  struct error *err)
{
    const struct output_window window = {
        .limit = wire_u64(exchange->request, AGENT_FIELD_OUTPUT_LIMIT, UINT64_MAX)};

    for (;;) {
        struct process_view view = observer_look(observer);

        if (serve_new_output(exchange, observer, &view, &window, err) < 0)
            return -1;
        if (!view.running || (deadline != NO_DEADLINE && clock_now_ms() >= deadline))
            break;
        if (exchange_wait(exchange, -1, deadline, err) < 0)
            return -1;
    }
    observer_describe(observer, &exchange->answer);
    return 0;
}

static struct observer deaf_observer(const struct exchange *exchange)
{
    return (struct observer){.wake_fd = exchange->wake_fd,
                             .offsets = {OBSERVER_IGNORES, OBSERVER_IGNORES}};
}

static int attach(const struct exchange *exchange, struct observer *observer, struct error *err)
{
    return observer_attach(observer, exchange_number(exchange, AGENT_FIELD_PROCESS), err);
}

/* All of it comes first, so that nothing runs on input that was cut short. */
static int read_first_input(struct exchange *exchange, struct buffer *input, struct error *err)
{
    struct bytes data;
    int more;

    while ((more = exchange_read_data(exchange, &data, err)) > 0) {
        if (input->size + data.size > workload.buffer_limit)
            return error_set(err, ERROR_TOO_LARGE,
                             "stdin is past the limit of %zu bytes; stream it with open_stdin",
                             workload.buffer_limit);
        buffer_append(input, data.data, data.size);
    }
    return more;
}

static int start(struct exchange *exchange, struct observer *observer, struct error *err)
{
    AUTO_LAUNCH struct launch launch = {0};

    if (launch_parse(exchange->request, &launch, err) < 0)
        return -1;
    if (exchange_flag(exchange, AGENT_FIELD_HAS_INPUT) &&
        read_first_input(exchange, &launch.input, err) < 0)
        return -1;
    launch.deadline = exchange_deadline(exchange);
    return supervisor_start(&launch, observer, err);
}

/*
 * Most commands write or exit at once, and AGENT_STARTED can then go in the same packet. Sent
 * alone, it would wake the VMM, the daemon and the client while the command is being loaded.
 */
static void await_first_news(struct exchange *exchange, struct observer *observer)
{
    struct process_view view = observer_look(observer);
    bool awaits_input = exchange_flag(exchange, AGENT_FIELD_OPEN_STDIN) ||
                        exchange_number(exchange, AGENT_FIELD_ROWS) > 0;

    if (!awaits_input && view.running && view.sizes[0] == 0 && view.sizes[1] == 0)
        exchange_wait_alone(exchange, -1, clock_deadline(FIRST_NEWS_MS));
}

int serve_process_start(struct exchange *exchange, struct error *err)
{
    bool following = exchange_flag(exchange, AGENT_FIELD_FOLLOW);
    AUTO_OBSERVER struct observer observer = {.wake_fd = exchange->wake_fd, .lossless = following};

    if (start(exchange, &observer, err) < 0)
        return -1;
    if (!following) {
        observer_describe(&observer, &exchange->answer);
        return 0;
    }

    size_t frame = wire_begin(&exchange->queue, AGENT_STARTED);
    observer_describe(&observer, &exchange->queue);
    wire_end(&exchange->queue, frame);
    await_first_news(exchange, &observer);
    return follow(exchange, &observer, NO_DEADLINE, err);
}

int serve_process_list(struct exchange *exchange, struct error *err)
{
    supervisor_list(&exchange->queue);
    return exchange_flush_if_large(exchange, err);
}

int serve_process_wait(struct exchange *exchange, struct error *err)
{
    AUTO_OBSERVER struct observer observer = deaf_observer(exchange);
    bool at_once = wire_u64(exchange->request, AGENT_FIELD_TIMEOUT_MS, UINT64_MAX) == 0;

    if (attach(exchange, &observer, err) < 0)
        return -1;
    return follow(exchange, &observer, at_once ? 0 : exchange_deadline(exchange), err);
}

int serve_process_output(struct exchange *exchange, struct error *err)
{
    bool following = exchange_flag(exchange, AGENT_FIELD_FOLLOW);
    AUTO_OBSERVER struct observer observer = {
        .wake_fd = exchange->wake_fd,
        .offsets = {exchange_number(exchange, AGENT_FIELD_STDOUT_OFFSET),
                    exchange_number(exchange, AGENT_FIELD_STDERR_OFFSET)},
        .lossless = following,
    };

    if (attach(exchange, &observer, err) < 0)
        return -1;
    return follow(exchange, &observer, following ? NO_DEADLINE : 0, err);
}

static int await_input_taken(struct exchange *exchange, struct observer *observer,
                             struct error *err)
{
    struct process_view view;

    while ((view = observer_look(observer)).input_pending)
        if (exchange_wait(exchange, -1, NO_DEADLINE, err) < 0)
            return -1;
    if (view.input_lost)
        return error_set(err, ERROR_CONFLICT, "process %ju stopped reading its stdin",
                         (uintmax_t)view.id);
    return 0;
}

int serve_process_input(struct exchange *exchange, struct error *err)
{
    AUTO_OBSERVER struct observer observer = deaf_observer(exchange);
    struct bytes data;
    int more;

    if (attach(exchange, &observer, err) < 0)
        return -1;
    while ((more = exchange_read_data(exchange, &data, err)) > 0)
        if (observer_feed(&observer, data, err) < 0 ||
            await_input_taken(exchange, &observer, err) < 0)
            return -1;
    if (more == 0 && exchange_flag(exchange, AGENT_FIELD_CLOSE))
        observer_close_input(&observer);
    return more;
}

int serve_process_signal(struct exchange *exchange, struct error *err)
{
    AUTO_OBSERVER struct observer observer = deaf_observer(exchange);
    uint64_t signal = exchange_number(exchange, AGENT_FIELD_SIGNAL);

    if (signal == 0 || signal >= NSIG)
        return error_set(err, ERROR_INVALID, "signals are numbered from 1 to %d", NSIG - 1);
    if (attach(exchange, &observer, err) < 0)
        return -1;
    observer_signal(&observer, (int)signal,
                    exchange_flag(exchange, AGENT_FIELD_TREE) ? REACH_TREE : REACH_PROCESS);
    return 0;
}

int serve_process_resize(struct exchange *exchange, struct error *err)
{
    AUTO_OBSERVER struct observer observer = deaf_observer(exchange);
    struct winsize size;

    if (launch_parse_terminal(exchange->request, &size, err) < 0 ||
        attach(exchange, &observer, err) < 0)
        return -1;
    return observer_resize(&observer, &size, err);
}
