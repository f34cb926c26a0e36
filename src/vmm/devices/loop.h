/*
 * A thread that waits for descriptors and calls handlers.
 *
 * All watches are edge-triggered, so an eventfd or a timer is never read. An event names its
 * handler and a number, not an object: one that arrives after its object has gone finds nothing.
 * Handlers are added before the thread starts; any thread may change watches.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <sys/epoll.h>

#include "base/error.h"

enum {
    LOOP_MAX_HANDLERS = 8
};

typedef void loop_function(void *context, uint32_t detail, uint32_t events);

struct loop_handler {
    struct loop *loop;
    loop_function *function;
    void *context;
};

struct loop {
    int epoll_fd;
    int stop_fd;
    struct loop_handler handlers[LOOP_MAX_HANDLERS];
    size_t handler_count;
    pthread_t thread;
    bool started;
    bool stopping; /* only the thread sees this */
};

#define LOOP_CLOSED ((struct loop){.epoll_fd = -1, .stop_fd = -1})

int loop_open(struct loop *loop, struct error *err);
int loop_start(struct loop *loop, struct error *err);

/* Waits for the thread, if there is one, to finish its turn and end. */
void loop_stop(struct loop *loop);
void loop_close(struct loop *loop);

/* Handles what is ready, waiting as epoll_wait() does. False if nothing was. */
bool loop_turn(struct loop *loop, int timeout_ms);

const struct loop_handler *loop_add_handler(struct loop *loop, loop_function *function,
                                            void *context);

/* `operation` is one of EPOLL_CTL_*. False, with errno, on failure. */
bool loop_watch(const struct loop_handler *handler, int operation, int fd, uint32_t events,
                uint32_t detail);

/* These return a descriptor, which the caller owns, that calls the handler when it goes off. */
int loop_add_bell(const struct loop_handler *handler, struct error *err);
int loop_add_timer(const struct loop_handler *handler, struct error *err);
void loop_ring_bell(int fd);
void loop_start_timer(int fd, int64_t delay_ms);
