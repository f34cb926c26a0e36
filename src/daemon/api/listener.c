#include "daemon/api/listener.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/api/shares.h"

enum {
    MAX_REFUSALS = 64, /* in progress; further clients wait in the backlog */
    RETRY_MS = 50,
};

struct client {
    struct listener *listener;
    int fd;
    uid_t user;
};

static void serve(void *argument)
{
    AUTO_FREE struct client *client = argument;

    connection_serve(&client->listener->service, client->fd);
    share_return(SHARE_CONNECTIONS, client->user, 1);
}

static void refuse(void *argument)
{
    AUTO_FREE struct client *client = argument;
    struct error why;

    error_set(
        &why, ERROR_CAPACITY,
        "the daemon already has %zu connections of its %zu, and keeps as many for other users "
        "as one user holds; close some",
        client->listener->served.running, client->listener->max_connections);
    connection_refuse(&client->listener->service, client->fd, &why);
}

static bool is_full(const struct listener *listener)
{
    return listener->served.running >= listener->max_connections;
}

/* A user who is past their share and will not take a refusal must not make the others wait. */
static void admit(struct listener *listener, int fd)
{
    AUTO_FREE struct client *client = NEW(struct client);
    struct ucred peer = {.uid = (uid_t)-1};

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
    *client = (struct client){listener, fd, peer.uid};
    if (share_take(SHARE_CONNECTIONS, peer.uid, 1, listener->max_connections))
        fiber_group_spawn(&listener->served, serve, TAKE(client));
    else if (listener->refused.running < MAX_REFUSALS)
        fiber_group_spawn(&listener->refused, refuse, TAKE(client));
    else
        close(fd);
}

void listener_run(struct listener *listener)
{
    struct pollfd ready = {.fd = listener->fd, .events = POLLIN};
    bool warned = false;

    while (wait_for(&ready, 1, NO_DEADLINE) > 0 && !(ready.revents & (POLLHUP | POLLNVAL)) &&
           !listener->retired) {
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
