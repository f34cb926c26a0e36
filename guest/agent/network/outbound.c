#include "agent/network/outbound.h"

#include <arpa/inet.h>
#include <arpa/nameser.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>

#include "agent/network/stub.h"
#include "agent/network/synthetic.h"
#include "agent/relay.h"
#include "agent/thread.h"
#include "agent/workload.h"
#include "base/fd.h"
#include "hutch/egress_protocol.h"

static struct {
    int (*dial)(void);
    struct sockaddr_in6 stub_address;
    int listener; /* takes DNS at that address, and all that is steered to it */
    int datagrams;
    atomic_uint connections;
} outbound;

static void reset(int fd)
{
    const struct linger at_once = {.l_onoff = 1};

    setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
}

/* Over TCP each message follows its length: RFC 1035, section 4.2.2. */
static void answer_stream(struct stream *client)
{
    struct error ignored;

    for (;;) {
        struct bytes input = stream_buffered(client);
        size_t size = input.size < NS_INT16SZ ? 0 : (size_t)input.data[0] << 8 | input.data[1];
        AUTO_BUFFER struct buffer reply = {0};

        if (input.size < NS_INT16SZ + size) {
            if (stream_fill(client, &ignored) <= 0)
                return;
            continue;
        }
        stub_answer((struct bytes){input.data + NS_INT16SZ, size}, &reply);
        stream_consume(client, NS_INT16SZ + size);

        uint16_t length = htons((uint16_t)reply.size);
        struct iovec parts[] = {{&length, sizeof(length)}, {reply.data, reply.size}};
        if (reply.size == 0 || stream_writev(client, parts, ARRAY_SIZE(parts), &ignored) < 0)
            return;
    }
}

static bool describe_host(const struct in6_addr *address, char host[SYNTHETIC_NAME_SIZE])
{
    uint32_t ipv4 = address->s6_addr32[3];

    if (!IN6_IS_ADDR_V4MAPPED(address))
        return inet_ntop(AF_INET6, address, host, SYNTHETIC_NAME_SIZE) != NULL;
    if (synthetic_covers(ntohl(ipv4)))
        return synthetic_name_of(ntohl(ipv4), host);
    return inet_ntop(AF_INET, &ipv4, host, SYNTHETIC_NAME_SIZE) != NULL;
}

static bool is_accepted(struct stream *gateway, const char *host, uint16_t port)
{
    AUTO_BUFFER struct buffer request = {0};
    struct wire_field verdict;
    struct error ignored;

    wire_put_string(&request, EGRESS_TAG_HOST, host);
    wire_put_u64(&request, EGRESS_TAG_PORT, port);
    return stream_write_frame(gateway, EGRESS_CONNECT, buffer_bytes(&request), &ignored) == 0 &&
           stream_read_frame(gateway, EGRESS_MAX_FRAME, &verdict, &ignored) == 0 &&
           verdict.tag == EGRESS_ACCEPTED;
}

/* False if the connection was refused or broken. */
static bool carry(int client_fd, const struct sockaddr_in6 *destination)
{
    char host[SYNTHETIC_NAME_SIZE];

    if (!describe_host(&destination->sin6_addr, host))
        return false;

    AUTO(stream_close) struct stream gateway = stream_from_fd(outbound.dial());
    return gateway.fd >= 0 && is_accepted(&gateway, host, ntohs(destination->sin6_port)) &&
           relay_sockets(&gateway, client_fd);
}

static void *serve_client(void *fd)
{
    AUTO(stream_close) struct stream client = stream_from_fd((int)(intptr_t)fd);
    struct sockaddr_in6 destination = {0};
    socklen_t size = sizeof(destination);

    getsockname(client.fd, (struct sockaddr *)&destination, &size);
    if (IN6_ARE_ADDR_EQUAL(&destination.sin6_addr, &outbound.stub_address.sin6_addr) &&
        destination.sin6_port == outbound.stub_address.sin6_port)
        answer_stream(&client);
    else if (!carry(client.fd, &destination))
        reset(client.fd);
    outbound.connections--;
    return NULL;
}

/* Each costs a thread and buffers that no limit on the workload covers. */
static void take_connection(void)
{
    int fd = accept4(outbound.listener, NULL, NULL, SOCK_CLOEXEC);

    if (fd < 0)
        return;
    if (++outbound.connections <= workload.connection_limit &&
        thread_start_detached(serve_client, (void *)(intptr_t)fd))
        return;
    outbound.connections--;
    reset(fd);
    fd_close(&fd);
}

static void answer_datagram(void)
{
    AUTO_BUFFER struct buffer reply = {0};
    uint8_t query[NS_PACKETSZ];
    struct sockaddr_in6 client;
    socklen_t size = sizeof(client);
    ssize_t count =
        recvfrom(outbound.datagrams, query, sizeof(query), 0, (struct sockaddr *)&client, &size);

    stub_answer((struct bytes){query, (size_t)MAX(count, 0)}, &reply);
    if (reply.size > 0)
        sendto(outbound.datagrams, reply.data, reply.size, 0, (struct sockaddr *)&client, size);
}

static void *attend(void *unused)
{
    struct pollfd fds[] = {{outbound.listener, POLLIN, 0}, {outbound.datagrams, POLLIN, 0}};

    (void)unused;
    for (;;) {
        if (poll(fds, ARRAY_SIZE(fds), -1) <= 0)
            continue;
        if (fds[0].revents)
            take_connection();
        if (fds[1].revents)
            answer_datagram();
    }
    return NULL;
}

static int enable(int fd, int level, int option)
{
    const int on = 1;

    return setsockopt(fd, level, option, &on, sizeof(on));
}

/* An IPv6 socket with an IPv4 address, so that connections of both families can be given to it. */
static int bind_stub(int type)
{
    AUTO_FD int fd = socket(AF_INET6, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0 || enable(fd, SOL_SOCKET, SO_REUSEADDR) < 0 ||
        bind(fd, (struct sockaddr *)&outbound.stub_address, sizeof(outbound.stub_address)) < 0)
        return -1;
    return fd_take(&fd);
}

int outbound_start(int (*dial)(void), struct error *err)
{
    outbound.dial = dial;
    outbound.stub_address.sin6_family = AF_INET6;
    outbound.stub_address.sin6_port = htons(NS_DEFAULTPORT);
    inet_pton(AF_INET6, "::ffff:" OUTBOUND_OWN_IPV4, &outbound.stub_address.sin6_addr);
    if (outbound_add_routes(err) < 0)
        return -1;

    /* Being transparent lets it answer from the address that was dialled. */
    if ((outbound.datagrams = bind_stub(SOCK_DGRAM)) < 0 ||
        (outbound.listener = bind_stub(SOCK_STREAM)) < 0 ||
        enable(outbound.listener, IPPROTO_IPV6, IPV6_TRANSPARENT) < 0 ||
        enable(outbound.listener, IPPROTO_TCP, TCP_NODELAY) < 0 ||
        listen(outbound.listener, SOMAXCONN) < 0)
        return error_errno(err, "listening for outbound connections");
    if (outbound_steer_to(outbound.listener, err) < 0)
        return -1;
    if (!thread_start_detached(attend, NULL))
        return error_set(err, ERROR_CAPACITY, "there is no room for the network's thread");
    return 0;
}
