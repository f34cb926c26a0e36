/*
 * Waiting for descriptors. In a fiber (fiber.h) only that fiber waits; anywhere else the thread
 * does. So the same stream code serves the daemon, the command line and the guest's agent.
 */
#pragma once

#include <poll.h>
#include <stddef.h>

#include "base/clock.h"

enum {
    WAIT_MAX_FDS = 4
};

/*
 * Like poll() with a deadline: returns how many are ready, or 0 when the deadline passes. An entry
 * with no events waits for the peer's full close, which a half-close is not.
 */
int wait_for(struct pollfd *fds, size_t count, int64_t deadline);

/* Whether `fd` became ready for `events` in time. */
int wait_for_fd(int fd, short events, int64_t deadline);

void wait_ms(int64_t duration_ms);

/* Set by the fiber loop while a fiber runs on this thread. */
extern _Thread_local int (*wait_override)(struct pollfd *fds, size_t count, int64_t deadline);
