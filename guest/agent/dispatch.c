#include "agent/dispatch.h"

#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "agent/account.h"
#include "agent/cells/cells.h"
#include "agent/files/requests.h"
#include "agent/network/trust.h"
#include "agent/port.h"
#include "agent/process/requests.h"
#include "agent/thread.h"
#include "agent/workload.h"
#include "base/fd.h"
#include "base/slice.h"

enum {
    /* So many wait in a template, and its clones need not make a thread to answer. */
    SPARE_THREADS = 4,
    LARGEST_IDLE_BUFFER = 32 * KIB,
};

static const struct dispatch_route routes[] = {
    {serve_trust, AGENT_TRUST, 0},
    {serve_process_start, AGENT_PROCESS_START, 0},
    {serve_process_list, AGENT_PROCESS_LIST, 0},
    {serve_process_wait, AGENT_PROCESS_WAIT, 0},
    {serve_process_output, AGENT_PROCESS_OUTPUT, 0},
    {serve_process_input, AGENT_PROCESS_INPUT, DISPATCH_TAKES_DATA},
    {serve_process_signal, AGENT_PROCESS_SIGNAL, 0},
    {serve_process_resize, AGENT_PROCESS_RESIZE, 0},
    {serve_file_stat, AGENT_FILE_STAT, DISPATCH_AS_USER},
    {serve_file_list, AGENT_FILE_LIST, DISPATCH_AS_USER},
    {serve_file_read, AGENT_FILE_READ, DISPATCH_AS_USER},
    {serve_file_write, AGENT_FILE_WRITE, DISPATCH_AS_USER | DISPATCH_TAKES_DATA},
    {serve_file_make_folder, AGENT_FILE_MAKE_FOLDER, DISPATCH_AS_USER},
    {serve_file_move, AGENT_FILE_MOVE, DISPATCH_AS_USER},
    {serve_file_remove, AGENT_FILE_REMOVE, DISPATCH_AS_USER},
    {serve_file_change, AGENT_FILE_CHANGE, DISPATCH_AS_USER},
    {serve_file_watch, AGENT_FILE_WATCH, DISPATCH_AS_USER},
    {serve_archive_read, AGENT_ARCHIVE_READ, DISPATCH_AS_USER},
    {serve_archive_write, AGENT_ARCHIVE_WRITE, DISPATCH_AS_USER | DISPATCH_TAKES_DATA},
    {serve_changes, AGENT_CHANGES, 0},
    {serve_root_read, AGENT_ROOT_READ, 0},
    {serve_port_connect, AGENT_PORT_CONNECT, 0},
    {serve_code_run, AGENT_CODE_RUN, 0},
    {serve_context_list, AGENT_CONTEXT_LIST, 0},
    {serve_context_remove, AGENT_CONTEXT_REMOVE, 0},
    {0},
};

static struct {
    int listener;
    int epoll_fd;
    const struct dispatch_route *extra;
    atomic_int idle_threads;
} acceptor;

static const struct dispatch_route *find_route(const struct dispatch_route *route, uint16_t type)
{
    for (; route && route->handler; route++)
        if (route->type == type)
            return route;
    return NULL;
}

static int call_handler(const struct dispatch_route *route, struct exchange *exchange,
                        struct error *err)
{
    struct account account;

    if (!wire_is_valid(exchange->request))
        return error_set(err, ERROR_INVALID, "the request's last field is cut short");
    if (!(route->flags & DISPATCH_AS_USER))
        return route->handler(exchange, err);
    if (account_find(exchange_string(exchange, AGENT_FIELD_USER), &account, err) < 0)
        return -1;
    if (account.uid == 0 && account.gid == 0)
        return route->handler(exchange, err);

    int result = account_assume(&account, err) < 0 ? -1 : route->handler(exchange, err);
    account_resume_root();
    return result;
}

static void queue_failure(struct exchange *exchange, const struct error *err)
{
    size_t frame = wire_begin(&exchange->queue, AGENT_FAILED);

    wire_put_u64(&exchange->queue, AGENT_FIELD_ERROR_CODE, err->code);
    wire_put_string(&exchange->queue, AGENT_FIELD_MESSAGE, err->message);
    wire_end(&exchange->queue, frame);
}

static void answer_request(struct exchange *exchange, const struct dispatch_route *route,
                           uint16_t type)
{
    struct error err;

    exchange->answer.size = 0;
    if (!route) {
        error_set(&err, ERROR_INCOMPATIBLE,
                  "this sandbox's agent is too old for request %u; create a new sandbox", type);
        queue_failure(exchange, &err);
    } else if (call_handler(route, exchange, &err) < 0) {
        if (!exchange->finished)
            queue_failure(exchange, &err);
        if (route->flags & DISPATCH_TAKES_DATA || exchange_flag(exchange, AGENT_FIELD_HAS_INPUT))
            exchange->finished = true;
    } else if (!exchange->finished) {
        wire_put(&exchange->queue, AGENT_DONE, exchange->answer.data, exchange->answer.size);
    }
}

/* A connection may idle for hours after one large transfer. */
static void shrink_buffers(struct exchange *exchange)
{
    struct stream *stream = &exchange->stream;
    struct error ignored;

    if (exchange->queue.capacity > LARGEST_IDLE_BUFFER) {
        exchange_flush(exchange, &ignored);
        buffer_free(&exchange->queue);
    }
    if (stream->input.capacity > LARGEST_IDLE_BUFFER && stream_buffered(stream).size == 0) {
        buffer_free(&stream->input);
        stream->consumed = 0;
    }
}

static void converse(int fd, int wake_fd, const struct dispatch_route *extra)
{
    struct exchange exchange = {.stream = stream_from_fd(fd), .wake_fd = wake_fd};
    struct wire_field frame;
    struct error err;

    while (!exchange.finished) {
        if (exchange_read_frame(&exchange, &frame, &err) < 0) {
            if (err.code == ERROR_TOO_LARGE)
                queue_failure(&exchange, &err);
            break;
        }

        const struct dispatch_route *route = find_route(extra, frame.tag);
        AUTO_BUFFER struct buffer request = {0}; /* reading its data would overwrite the frame */

        buffer_append(&request, frame.value.data, frame.value.size);
        exchange.request = buffer_bytes(&request);
        answer_request(&exchange, route ? route : find_route(routes, frame.tag), frame.tag);
        shrink_buffers(&exchange);
    }
    exchange_flush(&exchange, &err);
    buffer_free(&exchange.queue);
    buffer_free(&exchange.answer);
    stream_close(&exchange.stream);
}

static int make_wake_fd(void)
{
    return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

void dispatch_connection(int fd)
{
    AUTO_FD int wake_fd = make_wake_fd();

    converse(fd, wake_fd, NULL);
}

static int arm_listener(int operation)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLONESHOT};

    return epoll_ctl(acceptor.epoll_fd, operation, acceptor.listener, &event);
}

/* accept() would wake every idle thread. epoll wakes one: the last to wait, whose pages are warm.
 */
static int accept_next(void)
{
    struct epoll_event event;
    int fd = -1;

    while (fd < 0) {
        if (epoll_wait(acceptor.epoll_fd, &event, 1, -1) != 1)
            continue;
        fd = accept4(acceptor.listener, NULL, NULL, SOCK_CLOEXEC);
        arm_listener(EPOLL_CTL_MOD);
    }
    return fd;
}

static bool add_thread(void);

static void *work(void *argument)
{
    AUTO_FD int wake_fd = (int)(intptr_t)argument;

    slice_set_us(WORKLOAD_AGENT_SLICE_US);
    do {
        int fd = accept_next();

        /* If there is no room for another thread, new connections wait for one of these. */
        if (--acceptor.idle_threads == 0)
            add_thread();
        converse(fd, wake_fd, acceptor.extra);
    } while (++acceptor.idle_threads <= SPARE_THREADS);

    /* Others may have counted on this one to stay. */
    if (--acceptor.idle_threads == 0)
        add_thread();
    return NULL;
}

static bool add_thread(void)
{
    int wake_fd = make_wake_fd();

    if (wake_fd < 0)
        return false;
    acceptor.idle_threads++;
    if (thread_start_detached(work, (void *)(intptr_t)wake_fd))
        return true;
    acceptor.idle_threads--;
    fd_close(&wake_fd);
    return false;
}

int dispatch_start(int listener, const struct dispatch_route *extra, struct error *err)
{
    acceptor.listener = listener;
    acceptor.extra = extra;
    acceptor.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (acceptor.epoll_fd < 0 || arm_listener(EPOLL_CTL_ADD) < 0)
        return error_errno(err, "watching for connections");
    for (int i = 0; i < SPARE_THREADS; i++)
        if (!add_thread())
            return error_set(err, ERROR_CAPACITY, "there is no room for the agent's threads");
    return 0;
}
