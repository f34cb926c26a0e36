/* The daemon's side with a real hutch-gateway and the broker. The test plays the VMM and guest. */
#include "daemon/network/gateway.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "daemon/network/conversation.h"
#include "hutch/egress_protocol.h"
#include "in_fiber.h"

enum {
    PATIENCE_MS = 60000
};

static struct config config = {.network.max_connections = 8};
static struct daemon hutchd;
static struct machine machine;
static struct sandbox sandbox;
static struct error err;
static int vmm_fd;
static int channel;
static int server_fd;
static uint16_t server_port;

static void take_channel(void)
{
    struct packet packet;

    assert_ok(packet_receive(vmm_fd, &packet, clock_deadline(PATIENCE_MS), &err), &err);
    assert_true(packet.type == VMM_EGRESS && packet.fd_count == 1);
    fd_close(&channel);
    channel = packet.fds[0];
}

static void start_server(void)
{
    struct sockaddr_in place = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(place);

    server_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_true(bind(server_fd, (struct sockaddr *)&place, size) == 0 &&
                getsockname(server_fd, (struct sockaddr *)&place, &size) == 0 &&
                listen(server_fd, SOMAXCONN) == 0);
    server_port = ntohs(place.sin_port);
}

static void set_up(void)
{
    const char *build = getenv("HUTCH_BUILD");

    hutchd = (struct daemon){
        .config = &config,
        .outside.config = &config,
        .store = store_open(test_folder(), test_folder(), &err),
        .gateway_path = alloc_printf("%s/libexec/hutch/hutch-gateway", build ? build : "build"),
    };
    machine = (struct machine){.daemon = &hutchd, .id = id_new(), .references = 1};
    machine.idle_connection = machine.egress = machine.pidfd = channel = -1;
    sandbox = (struct sandbox){.daemon = &hutchd, .owner = geteuid(), .scratch = true};
    sandbox.machine = &machine;
    sandbox.references = 1;
    assert_ok(store_machine_create(hutchd.store, &machine.id, &err), &err);
    assert_ok(unix_pair(SOCK_SEQPACKET, &machine.control, &vmm_fd, &err), &err);
    start_server();
    gateway_watch(&sandbox);
    take_channel();
}

static void end_machine(void)
{
    machine_kill(&machine, ERROR_CONFLICT, "the test is over");
    while (machine.watched)
        assert_true(fiber_signal_wait(&machine.changed, clock_deadline(PATIENCE_MS)));
}

static void set_up_and_run(void *test)
{
    set_up();
    ((void (*)(void))test)();
    fd_close(&channel);
    end_machine();
    ledgers_free(&hutchd.ledgers);
    store_close(hutchd.store);
    assert_true(machine.references == 1 && sandbox.references == 1);
    json_cleanup(&sandbox.settings.network);
    json_cleanup(&sandbox.traffic.denials);
    free(hutchd.gateway_path);
    fd_close(&machine.control);
    fd_close(&vmm_fd);
    fd_close(&server_fd);
}

static void allow_server(bool allowed)
{
    AUTO_FREE char *text =
        alloc_printf("{\"allow\": [\"" EGRESS_HOST_LOOPBACK ":%d\"]}", server_port);

    json_cleanup(&sandbox.settings.network);
    sandbox.settings.network = allowed ? json_tokener_parse(text) : NULL;
    gateway_update(&sandbox);
}

/* Returns the guest's end, once it has had this verdict. */
static struct stream connect_to_server(enum egress_message verdict)
{
    AUTO_BUFFER struct buffer request = {0};
    struct stream guest = STREAM_CLOSED;
    struct wire_field answer;
    AUTO_FD int theirs = -1;

    guest.deadline = clock_deadline(PATIENCE_MS);
    wire_put_string(&request, EGRESS_TAG_HOST, EGRESS_HOST_LOOPBACK);
    wire_put_u64(&request, EGRESS_TAG_PORT, server_port);
    assert_ok(unix_pair(SOCK_STREAM, &guest.fd, &theirs, &err), &err);
    assert_ok(packet_send(channel, EGRESS_STREAM, (struct bytes){0}, &theirs, 1, NO_DEADLINE, &err),
              &err);
    fd_close(&theirs);
    assert_ok(stream_write_frame(&guest, EGRESS_CONNECT, buffer_bytes(&request), &err), &err);
    assert_ok(stream_read_frame(&guest, EGRESS_MAX_FRAME, &answer, &err), &err);
    assert_int_equal(answer.tag, verdict);
    return guest;
}

static void assert_cut(struct stream *guest)
{
    assert_true(stream_fill(guest, &err) == 0 || err.code == ERROR_CLOSED);
}

static void a_gateway_starts_on_first_use_and_its_denial_is_known_at_once(void)
{
    AUTO_JSON json_object *outcome = json_object_new_object();

    assert_null(machine.gateway);

    AUTO(stream_close) struct stream guest = connect_to_server(EGRESS_DENIED);
    traffic_put_denials(&sandbox, 0, outcome);
    assert_string_equal(json_text(json_get(outcome, "denied", json_type_array)),
                        "[\"" EGRESS_HOST_LOOPBACK "\"]");
}

static void a_revoked_connection_is_closed_by_the_time_of_the_answer(void)
{
    allow_server(true);

    AUTO(stream_close) struct stream guest = connect_to_server(EGRESS_ACCEPTED);
    allow_server(false);
    assert_int_equal(poll(&(struct pollfd){.fd = guest.fd, .events = POLLIN}, 1, 0), 1);
    assert_cut(&guest);
}

static void a_gateway_that_cannot_be_told_of_a_change_is_killed_and_replaced(void)
{
    allow_server(true);

    AUTO(stream_close) struct stream guest = connect_to_server(EGRESS_ACCEPTED);
    assert_int_equal(kill(machine.gateway->process.pid, SIGSTOP), 0);
    allow_server(false);
    assert_cut(&guest);

    take_channel();
    AUTO(stream_close) struct stream second = connect_to_server(EGRESS_DENIED);
}

static void a_gateway_that_outstays_its_machine_is_killed(void)
{
    allow_server(true);

    AUTO(stream_close) struct stream guest = connect_to_server(EGRESS_ACCEPTED);
    end_machine();
    assert_cut(&guest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FIBER(a_gateway_starts_on_first_use_and_its_denial_is_known_at_once),
        IN_FIBER(a_revoked_connection_is_closed_by_the_time_of_the_answer),
        IN_FIBER(a_gateway_that_cannot_be_told_of_a_change_is_killed_and_replaced),
        IN_FIBER(a_gateway_that_outstays_its_machine_is_killed),
    };

    return cmocka_run_group_tests_name("gateways", tests, NULL, NULL);
}
