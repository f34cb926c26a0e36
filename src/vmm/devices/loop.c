#include "vmm/devices/loop.h"

#include <assert.h>
#include <errno.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/fd.h"

enum {
    EVENTS_PER_TURN = 32,
    STACK_SIZE = 256 * KIB,
    DETAIL_BITS = 32,
};

static void on_stop(void *context, uint32_t detail, uint32_t events)
{
    struct loop *loop = context;

    (void)detail;
    (void)events;
    loop->stopping = true;
}

int loop_open(struct loop *loop, struct error *err)
{
    *loop = LOOP_CLOSED;
    loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (loop->epoll_fd < 0)
        return error_errno(err, "making an epoll descriptor");
    loop->stop_fd = loop_add_bell(loop_add_handler(loop, on_stop, loop), err);
    return loop->stop_fd < 0 ? -1 : 0;
}

bool loop_turn(struct loop *loop, int timeout_ms)
{
    struct epoll_event events[EVENTS_PER_TURN];
    int count = epoll_wait(loop->epoll_fd, events, EVENTS_PER_TURN, timeout_ms);

    for (int i = 0; i < count; i++) {
        uint64_t token = events[i].data.u64;
        const struct loop_handler *handler = &loop->handlers[token >> DETAIL_BITS];

        handler->function(handler->context, (uint32_t)token, events[i].events);
    }
    return count > 0;
}

static void *run(void *argument)
{
    struct loop *loop = argument;

    while (!loop->stopping)
        loop_turn(loop, -1);
    return NULL;
}

int loop_start(struct loop *loop, struct error *err)
{
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int result = pthread_create(&loop->thread, &attributes, run, loop);
    pthread_attr_destroy(&attributes);
    loop->started = result == 0;
    errno = result;
    return loop->started ? 0 : error_errno(err, "starting a device thread");
}

void loop_stop(struct loop *loop)
{
    if (!loop->started)
        return;
    loop_ring_bell(loop->stop_fd);
    pthread_join(loop->thread, NULL);
    loop->started = false;
}

void loop_close(struct loop *loop)
{
    fd_close(&loop->stop_fd);
    fd_close(&loop->epoll_fd);
}

const struct loop_handler *loop_add_handler(struct loop *loop, loop_function *function,
                                            void *context)
{
    assert(!loop->started && loop->handler_count < LOOP_MAX_HANDLERS);
    loop->handlers[loop->handler_count] = (struct loop_handler){loop, function, context};
    return &loop->handlers[loop->handler_count++];
}

bool loop_watch(const struct loop_handler *handler, int operation, int fd, uint32_t events,
                uint32_t detail)
{
    uint64_t index = (uint64_t)(handler - handler->loop->handlers);
    struct epoll_event event = {events | EPOLLET, {.u64 = index << DETAIL_BITS | detail}};

    return epoll_ctl(handler->loop->epoll_fd, operation, fd, &event) == 0;
}

static int watch_new(const struct loop_handler *handler, int fd, const char *kind,
                     struct error *err)
{
    if (fd >= 0 && loop_watch(handler, EPOLL_CTL_ADD, fd, EPOLLIN, 0))
        return fd;
    fd_close(&fd);
    return error_errno(err, "making %s", kind);
}

int loop_add_bell(const struct loop_handler *handler, struct error *err)
{
    return watch_new(handler, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "an eventfd", err);
}

int loop_add_timer(const struct loop_handler *handler, struct error *err)
{
    return watch_new(handler, timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "a timer", err);
}

void loop_ring_bell(int fd)
{
    eventfd_write(fd, 1);
}

void loop_start_timer(int fd, int64_t delay_ms)
{
    struct itimerspec once = {.it_value = {delay_ms / MS_PER_S, delay_ms % MS_PER_S * NS_PER_MS}};

    timerfd_settime(fd, 0, &once, NULL);
}
