#include "agent/port.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "agent/relay.h"
#include "base/fd.h"

enum {
    CONNECT_TIMEOUT_S = 30
};

static int connect_to(const void *address, socklen_t size)
{
    const struct timeval timeout = {.tv_sec = CONNECT_TIMEOUT_S};
    const int on = 1;
    AUTO_FD int fd =
        socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) < 0 ||
        connect(fd, address, size) < 0)
        return -1;
    return fd_take(&fd);
}

static int connect_to_loopback(uint16_t port, struct error *err)
{
    const struct sockaddr_in ipv4 = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const struct sockaddr_in6 ipv6 = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    int fd = connect_to(&ipv4, sizeof(ipv4));

    if (fd >= 0)
        return fd;
    if (errno == EINPROGRESS)
        return error_set(err, ERROR_TIMEOUT, "the server on port %u accepts no connections", port);
    if (errno != ECONNREFUSED)
        return error_errno(err, "connecting to port %u", port);
    if ((fd = connect_to(&ipv6, sizeof(ipv6))) < 0)
        return error_set(err, ERROR_CONFLICT,
                         "nothing listens on port %u in the sandbox; start the server first", port);
    return fd;
}

int serve_port_connect(struct exchange *exchange, struct error *err)
{
    uint64_t port = exchange_number(exchange, AGENT_FIELD_PORT);

    if (port == 0 || port > UINT16_MAX)
        return error_set(err, ERROR_INVALID, "ports are numbered from 1 to %u", UINT16_MAX);

    AUTO_FD int server = connect_to_loopback((uint16_t)port, err);
    if (server < 0)
        return -1;
    wire_put(&exchange->queue, AGENT_DONE, NULL, 0);
    exchange->finished = true;
    if (exchange_flush(exchange, err) < 0)
        return -1;
    relay_sockets(&exchange->stream, server);
    return 0;
}
