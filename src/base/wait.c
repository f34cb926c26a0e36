#include "base/wait.h"

#include <errno.h>
#include <limits.h>

#include "base/macros.h"

_Thread_local int (*wait_override)(struct pollfd *fds, size_t count, int64_t deadline);

int wait_for(struct pollfd *fds, size_t count, int64_t deadline)
{
    if (wait_override)
        return wait_override(fds, count, deadline);
    for (;;) {
        int64_t left = deadline - clock_now_ms();
        int ready = poll(fds, count, (int)MIN(MAX(left, 0), INT_MAX));

        if (ready > 0 || (ready == 0 && left <= INT_MAX))
            return ready;
        if (ready < 0 && errno != EINTR && errno != ENOMEM)
            return 0;
    }
}

int wait_for_fd(int fd, short events, int64_t deadline)
{
    struct pollfd entry = {.fd = fd, .events = events};

    return wait_for(&entry, 1, deadline);
}

void wait_ms(int64_t duration_ms)
{
    wait_for(NULL, 0, clock_deadline(duration_ms));
}
