/*
 * The guest's way out, in a new network namespace that has only loopback, with the test as the
 * gateway. The addresses are those kept for documentation (RFC 5737 and RFC 3849).
 */
#include "agent/network/outbound.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <resolv.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent/workload.h"
#include "base/fd.h"
#include "base/stream.h"
#include "hutch/egress_protocol.h"
#include "testing.h"

#define AUTO_STREAM AUTO(stream_close)

enum {
    CONNECTION_LIMIT = 16
};

static int dialled[2]; /* a pipe of the gateway's ends */
static atomic_bool has_gateway = true;

static int dial(void)
{
    int ends[2];

    if (!has_gateway || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
        write(dialled[1], &ends[1], sizeof(int)) < 0)
        return -1;
    return ends[0];
}

static int start(void **state)
{
    struct error err;

    (void)state;
    workload.connection_limit = CONNECTION_LIMIT;
    assert_int_equal(pipe(dialled), 0);
    assert_ok(outbound_start(dial, &err), &err);
    return 0;
}

/* Calls connect() or bind() on a new socket, and returns that; or -1 with errno. */
static int open_socket(__typeof__(connect) *call, int type, const char *host, const char *port)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = type};
    struct addrinfo *found;

    assert_int_equal(getaddrinfo(host, port, &hints, &found), 0);

    AUTO_FD int fd = socket(found->ai_family, type | SOCK_CLOEXEC, 0);
    int result = call(fd, found->ai_addr, found->ai_addrlen);
    int number = errno;

    freeaddrinfo(found);
    errno = number;
    return result < 0 ? -1 : fd_take(&fd);
}

static struct stream connect_to(const char *host, const char *port)
{
    int fd = open_socket(connect, SOCK_STREAM, host, port);

    assert_return_code(fd, errno);
    return stream_from_fd(fd);
}

static struct stream expect_request(const char *host, uint64_t port)
{
    struct stream gateway = STREAM_CLOSED;
    struct wire_field request;
    struct error err;

    assert_int_equal(read(dialled[0], &gateway.fd, sizeof(int)), sizeof(int));
    assert_ok(stream_read_frame(&gateway, EGRESS_MAX_FRAME, &request, &err), &err);
    assert_int_equal(request.tag, EGRESS_CONNECT);
    assert_string_equal(wire_string(request.value, EGRESS_TAG_HOST), host);
    assert_int_equal(wire_u64(request.value, EGRESS_TAG_PORT, 0), port);
    return gateway;
}

static void send_verdict(struct stream *gateway, enum egress_message verdict, const char *greeting)
{
    AUTO_BUFFER struct buffer bytes = {0};
    struct error err;

    wire_put(&bytes, verdict, NULL, 0);
    buffer_printf(&bytes, "%s", greeting);
    assert_ok(stream_write(gateway, bytes.data, bytes.size, &err), &err);
}

static void assert_rest_is(const struct stream *stream, const char *expected)
{
    AUTO_BUFFER struct buffer rest = {0};
    struct error err;

    assert_ok(fd_read_to_end(stream->fd, KIB, &rest, &err), &err);
    assert_string_equal(buffer_string(&rest), expected);
}

/* The reset may come before connect() has returned. */
static void assert_reset(int fd)
{
    char byte;

    assert_true(fd < 0 || read(fd, &byte, 1) < 0);
    assert_int_equal(errno, ECONNRESET);
}

static void resolve(const char *name, bool over_tcp, char address[INET_ADDRSTRLEN])
{
    struct __res_state resolver = {0};
    uint8_t reply[NS_PACKETSZ];

    assert_int_equal(res_ninit(&resolver), 0);
    resolver.nscount = 1;
    resolver.nsaddr_list[0] = (struct sockaddr_in){.sin_family = AF_INET,
                                                   .sin_port = htons(NS_DEFAULTPORT),
                                                   .sin_addr = {inet_addr(OUTBOUND_OWN_IPV4)}};
    resolver.options |= RES_USE_EDNS0 | (over_tcp ? RES_USEVC : 0);

    int size = res_nquery(&resolver, name, ns_c_in, ns_t_a, reply, sizeof(reply));
    res_nclose(&resolver);
    assert_true(size > NS_HFIXEDSZ);
    inet_ntop(AF_INET, reply + size - NS_INADDRSZ, address, INET_ADDRSTRLEN);
}

static void a_connection_is_carried_under_its_name_with_half_close(void **state)
{
    char address[INET_ADDRSTRLEN];
    char again[INET_ADDRSTRLEN];
    struct error err;

    (void)state;
    resolve("example.com", false, address);
    resolve("example.com", true, again);
    assert_string_equal(address, again);

    AUTO_STREAM struct stream client = connect_to(address, "22");
    AUTO_STREAM struct stream gateway = expect_request("example.com", 22);

    send_verdict(&gateway, EGRESS_ACCEPTED, "the server speaks first");
    shutdown(gateway.fd, SHUT_WR);
    assert_rest_is(&client, "the server speaks first");
    assert_ok(stream_write(&client, "and is answered", 15, &err), &err);
    shutdown(client.fd, SHUT_WR);
    assert_rest_is(&gateway, "and is answered");
}

static void literal_addresses_go_out_even_where_a_local_server_has_the_port(void **state)
{
    static const char *const hosts[] = {"192.0.2.1", "2001:db8::1"};
    AUTO_FD int local = open_socket(bind, SOCK_STREAM, "::", "8080");

    (void)state;
    assert_int_equal(listen(local, SOMAXCONN), 0);
    for (size_t i = 0; i < ARRAY_SIZE(hosts); i++) {
        AUTO_STREAM struct stream client = connect_to(hosts[i], "8080");
        AUTO_STREAM struct stream gateway = expect_request(hosts[i], 8080);

        send_verdict(&gateway, EGRESS_ACCEPTED, hosts[i]);
        stream_close(&gateway);
        assert_rest_is(&client, hosts[i]);
    }
}

static void the_guests_own_addresses_are_left_alone(void **state)
{
    static const char *const hosts[] = {"127.0.0.1", "127.9.9.9", "::1", OUTBOUND_OWN_IPV4,
                                        OUTBOUND_OWN_IPV6};
    AUTO_FD int local = open_socket(bind, SOCK_STREAM, "::", "8081");

    (void)state;
    assert_int_equal(listen(local, SOMAXCONN), 0);
    for (size_t i = 0; i < ARRAY_SIZE(hosts); i++) {
        AUTO_STREAM struct stream client = connect_to(hosts[i], "8081");

        close(accept(local, NULL, NULL));
        assert_rest_is(&client, "");
        assert_int_equal(open_socket(connect, SOCK_STREAM, hosts[i], "8082"), -1);
        assert_int_equal(errno, ECONNREFUSED);
    }
}

static void every_refusal_is_a_reset(void **state)
{
    AUTO_STREAM struct stream denied = connect_to("192.0.2.1", "443");
    AUTO_STREAM struct stream gateway = expect_request("192.0.2.1", 443);

    (void)state;
    send_verdict(&gateway, EGRESS_DENIED, "");
    assert_reset(denied.fd);

    AUTO_FD int never_given_out = open_socket(connect, SOCK_STREAM, "198.18.200.1", "443");
    assert_reset(never_given_out);

    has_gateway = false;
    AUTO_FD int no_gateway = open_socket(connect, SOCK_STREAM, "2001:db8::1", "443");
    assert_reset(no_gateway);
    has_gateway = true;
}

static void udp_has_no_route(void **state)
{
    (void)state;
    assert_int_equal(open_socket(connect, SOCK_DGRAM, "192.0.2.1", "53"), -1);
    assert_int_equal(errno, ENETUNREACH);
    assert_int_equal(open_socket(connect, SOCK_DGRAM, "2001:db8::1", "53"), -1);
    assert_int_equal(errno, ENETUNREACH);
}

/* It comes first, while no other test's connection is still being wound up. */
static void connections_past_the_limit_are_reset(void **state)
{
    struct stream clients[CONNECTION_LIMIT];
    struct stream gateways[CONNECTION_LIMIT];

    (void)state;
    for (size_t i = 0; i < CONNECTION_LIMIT; i++) {
        clients[i] = connect_to("192.0.2.1", "80");
        gateways[i] = expect_request("192.0.2.1", 80);
    }

    AUTO_FD int one_more = open_socket(connect, SOCK_STREAM, "192.0.2.1", "80");
    assert_reset(one_more);
    for (size_t i = 0; i < CONNECTION_LIMIT; i++) {
        stream_close(&gateways[i]);
        assert_reset(clients[i].fd);
        stream_close(&clients[i]);
    }
}

/* A user namespace would not do: the kernel lets no BPF program of this kind be loaded there. */
static void steering_is_tested_only_as_root(void **state)
{
    (void)state;
    skip();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(connections_past_the_limit_are_reset),
        cmocka_unit_test(a_connection_is_carried_under_its_name_with_half_close),
        cmocka_unit_test(literal_addresses_go_out_even_where_a_local_server_has_the_port),
        cmocka_unit_test(the_guests_own_addresses_are_left_alone),
        cmocka_unit_test(every_refusal_is_a_reset),
        cmocka_unit_test(udp_has_no_route),
    };
    const struct CMUnitTest without_root[] = {cmocka_unit_test(steering_is_tested_only_as_root)};

    if (unshare(CLONE_NEWNET) < 0)
        return cmocka_run_group_tests(without_root, NULL, NULL);
    alarm(120);
    return cmocka_run_group_tests(tests, start, NULL);
}
