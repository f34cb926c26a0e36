/*
 * The gateway's pass-through beside socat. Each relays between a Unix socket, which stands for the
 * VMM's, and a TCP connection on loopback. The driver is the daemon, and is at both far ends.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../child.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fiber.h"
#include "base/stream.h"
#include "base/unix.h"
#include "egress/policy.h"
#include "hutch/egress_protocol.h"
#include "hutch/gateway_protocol.h"
#include "jail/spawn.h"
#include "rows.h"

#define HOST "example.com"
#define SOCAT "/usr/bin/socat"

enum {
    PIECE = 256 * KIB,
    PORT = 443,
};

struct relay {
    struct stream guest, server; /* the far ends */
    int guest_side, server_side; /* the relay's own, until it has them */
    int pidfd;
    int channel; /* the gateway ends when it closes */
};

typedef int relay_start(struct relay *relay, const struct bench *bench, struct error *err);

struct flow {
    struct stream *from;
    size_t size;
};

static int64_t deadline(void)
{
    return clock_deadline(BOX_TIMEOUT_MS);
}

static void relay_close(struct relay *relay)
{
    stream_close(&relay->guest);
    stream_close(&relay->server);
    fd_close(&relay->guest_side);
    fd_close(&relay->server_side);
    fd_close(&relay->channel);
    if (relay->pidfd >= 0)
        child_finish(&relay->pidfd, deadline());
}

static int tcp_pair(int *one, int *other, struct error *err)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *generic = (struct sockaddr *)&address;
    socklen_t size = sizeof(address);
    AUTO_FD int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    *one = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0 || *one < 0 || bind(listener, generic, size) < 0 || listen(listener, 1) < 0 ||
        getsockname(listener, generic, &size) < 0 || connect(*one, generic, size) < 0)
        return error_errno(err, "connecting on loopback");
    *other = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    return *other < 0 ? error_errno(err, "accepting on loopback") : 0;
}

static int start_socat(struct relay *relay, const struct bench *bench, struct error *err)
{
    AUTO_FREE char *guest = alloc_printf("FD:%d", relay->guest_side);
    AUTO_FREE char *server = alloc_printf("FD:%d", relay->server_side);

    (void)bench;
    fcntl(relay->guest_side, F_SETFD, 0);
    fcntl(relay->server_side, F_SETFD, 0);
    fcntl(relay->guest_side, F_SETFL, 0); /* blocking, as socat's own sockets are */
    relay->pidfd = child_start(ARGV(SOCAT, "-b", "262144", guest, server), STDERR_FILENO, err);
    return relay->pidfd;
}

static int allow_host(int control, struct error *err)
{
    AUTO_POLICY struct egress_policy policy = {0};
    AUTO_BUFFER struct buffer record = {0};
    AUTO_FD int fd = memfd_create("settings", MFD_CLOEXEC);
    size_t begun = wire_begin(&record, GATEWAY_SETTING_POLICY);
    struct packet answer;

    if (egress_rules_add(&policy.allow, HOST, err) < 0)
        return -1;
    egress_policy_encode(&policy, &record);
    wire_end(&record, begun);
    if (fd_write_all(fd, record.data, record.size, err) < 0 ||
        packet_send(control, GATEWAY_CONFIGURE, (struct bytes){0}, &fd, 1, deadline(), err) < 0)
        return -1;
    return packet_receive(control, &answer, deadline(), err);
}

static int connect_through(struct relay *relay, int control, struct error *err)
{
    AUTO_BUFFER struct buffer request = {0}, answer = {0};
    struct wire_field verdict;
    struct packet dial;

    wire_put_string(&request, EGRESS_TAG_HOST, HOST);
    wire_put_u64(&request, EGRESS_TAG_PORT, PORT);
    if (packet_send(relay->channel, EGRESS_STREAM, (struct bytes){0}, &relay->guest_side, 1,
                    deadline(), err) < 0 ||
        stream_write_frame(&relay->guest, EGRESS_CONNECT, buffer_bytes(&request), err) < 0 ||
        packet_receive(control, &dial, deadline(), err) < 0)
        return -1;
    wire_put_u64(&answer, GATEWAY_TAG_ID, wire_u64(dial.value, GATEWAY_TAG_ID, 0));
    if (packet_send(control, GATEWAY_DONE, buffer_bytes(&answer), &relay->server_side, 1,
                    deadline(), err) < 0 ||
        stream_read_frame(&relay->guest, EGRESS_MAX_FRAME, &verdict, err) < 0)
        return -1;
    return verdict.tag == EGRESS_ACCEPTED ? 0 : error_set(err, ERROR_DENIED, "the gateway refused");
}

static int start_gateway(struct relay *relay, const struct bench *bench, struct error *err)
{
    AUTO_FREE char *path = alloc_printf("%s/gateway.sock", bench->folder);
    AUTO_FD int listener = unix_listen(path, SOCK_SEQPACKET, err), channel = -1;
    AUTO_FD int control = listener < 0 ? -1 : unix_connect(path, SOCK_SEQPACKET, err);
    pid_t pid;

    unlink(path);
    if (control < 0 || unix_pair(SOCK_SEQPACKET, &relay->channel, &channel, err) < 0)
        return -1;
    relay->pidfd = jail_spawn(&(struct jail_request){bench->gateway_path, ARGV("hutch-gateway"),
                                                     (int[]){listener, channel}, 2, STDERR_FILENO,
                                                     .namespaces = false},
                              &pid, err);
    if (relay->pidfd < 0 || allow_host(control, err) < 0)
        return -1;
    return connect_through(relay, control, err);
}

/* A failure here shows at the other end, as too few bytes. */
static void send_flow(void *argument)
{
    static const uint8_t piece[PIECE];
    struct flow *flow = argument;
    struct error err;

    for (size_t sent = 0; sent < flow->size; sent += PIECE)
        if (stream_write(flow->from, piece, PIECE, &err) < 0)
            return;
}

static int time_flow(struct flow flow, struct stream *to, const char *series, struct error *err)
{
    static uint8_t piece[PIECE];
    struct fiber_group sender = {0};
    int64_t started_ns = clock_now_ns();
    size_t received = 0;

    flow.from->deadline = to->deadline = deadline();
    fiber_group_spawn(&sender, send_flow, &flow);
    for (ssize_t count; received < flow.size && (count = stream_read(to, piece, PIECE, err)) > 0;)
        received += (size_t)count;
    fiber_group_wait(&sender);
    if (received != flow.size)
        return error_set(err, ERROR_CLOSED, "%s: %zu bytes of %zu arrived", series, received,
                         flow.size);
    meter_record_ns(series, clock_now_ns() - started_ns);
    return 0;
}

static int time_relay(const struct bench *bench, relay_start *start, const char *up,
                      const char *down, struct error *err)
{
    AUTO(relay_close) struct relay relay = {STREAM_CLOSED, STREAM_CLOSED, -1, -1, -1, -1};
    size_t size = bench->size * MIB;

    if (unix_pair(SOCK_STREAM, &relay.guest_side, &relay.guest.fd, err) < 0 ||
        tcp_pair(&relay.server_side, &relay.server.fd, err) < 0 || start(&relay, bench, err) < 0)
        return -1;
    fd_close(&relay.guest_side);
    fd_close(&relay.server_side);
    if (time_flow((struct flow){&relay.guest, size}, &relay.server, up, err) < 0)
        return -1;
    return time_flow((struct flow){&relay.server, size}, &relay.guest, down, err);
}

int row_gateway(const struct bench *bench, struct error *err)
{
    for (size_t round = 0; round < bench->samples; round++)
        if (time_relay(bench, start_gateway, "gateway up", "gateway down", err) < 0 ||
            time_relay(bench, start_socat, "socat up", "socat down", err) < 0)
            return -1;
    return 0;
}
