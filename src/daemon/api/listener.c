#include "daemon/api/listener.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"

enum {
    MAX_REFUSALS = 64, /* in progress; further clients wait in the backlog */
    RETRY_MS = 50,
};

struct client {
    struct listener *listener;
    int fd;
};

static void serve(void *argument)
{
    AUTO_FREE struct client *client = argument;

    connection_serve(&client->listener->service, client->fd);
}

static void refuse(void *argument)
{
    AUTO_FREE struct client *client = argument;
    struct error why;

    error_set(&why, ERROR_CAPACITY, "the daemon already has %zu connections; close some",
              client->listener->max_connections);
    connection_refuse(&client->listener->service, client->fd, &why);
}

static bool is_full(const struct listener *listener)
{
    return listener->served.running >= listener->max_connections;
}

static void admit(struct listener *listener, int fd)
{
    struct client *client = NEW(struct client);

    *client = (struct client){listener, fd};
    if (is_full(listener))
        fiber_group_spawn(&listener->refused, refuse, client);
    else
        fiber_group_spawn(&listener->served, serve, client);
}

void listener_run(struct listener *listener)
{
    struct pollfd ready = {.fd = listener->fd, .events = POLLIN};
    bool warned = false;

    while (wait_for(&ready, 1, NO_DEADLINE) > 0 && !(ready.revents & (POLLHUP | POLLNVAL))) {
        if (is_full(listener) && listener->refused.running >= MAX_REFUSALS) {
            wait_ms(RETRY_MS);
            continue;
        }

        int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            warned = false;
            admit(listener, fd);
        } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
            /* Out of descriptors or memory. The socket stays ready, so trying at once would spin.
             */
            if (!warned)
                log_warning("clients must wait: accepting a connection: %s", strerror(errno));
            warned = true;
            wait_ms(RETRY_MS);
        }
    }
}
