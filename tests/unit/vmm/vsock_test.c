#include <errno.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/unix.h"
#include "hutch/egress_protocol.h"
#include "vmm/fake_drivers.h"
#include "vmm/virtio/vsock.h"

enum {
    BUFFERS = 64,
    WINDOW = 256 * KIB,
    BOTH_WAYS = VIRTIO_VSOCK_SHUTDOWN_RCV | VIRTIO_VSOCK_SHUTDOWN_SEND,
};

#define AUTO_STREAM AUTO(close_host_end)

static const uint8_t BULK[FAKE_VSOCK_MAX_SEND];

static void close_host_end(struct fake_stream *stream)
{
    fd_close(&stream->fd);
}

static struct fake_guest *boot_vsock(size_t buffers)
{
    struct fake_guest *guest = fake_guest_boot((struct fake_options){0});

    fake_vsock_start(guest, buffers);
    return guest;
}

static void host_says(int fd, const char *text)
{
    assert_int_equal(send(fd, text, strlen(text), MSG_NOSIGNAL), strlen(text));
}

/* "" is the end of the stream. */
static void host_hears(int fd, const char *text)
{
    char heard[64] = "";

    assert_int_equal(read(fd, heard, sizeof(heard) - 1), strlen(text));
    assert_string_equal(heard, text);
}

static void guest_says(struct fake_guest *guest, const struct fake_stream *stream, const char *text)
{
    fake_vsock_send(guest, stream, VIRTIO_VSOCK_OP_RW, strlen(text), text);
}

static void guest_hears(struct fake_guest *guest, const char *text)
{
    struct fake_packet packet = fake_vsock_expect(guest, VIRTIO_VSOCK_OP_RW);

    assert_int_equal(packet.header.len, strlen(text));
    assert_memory_equal(packet.data, text, strlen(text));
}

static void guest_hears_nothing(struct fake_guest *guest)
{
    struct fake_packet packet;

    assert_false(fake_vsock_receive(guest, &packet));
}

static void assert_converses(struct fake_guest *guest, const struct fake_stream *stream)
{
    host_says(stream->fd, "ping");
    guest_hears(guest, "ping");
    guest_says(guest, stream, "pong");
    host_hears(stream->fd, "pong");
}

/* Sends within the host's credit until that is gone, as the host does not read. Returns how much.
 */
static size_t fill_up(struct fake_guest *guest, const struct fake_stream *stream)
{
    uint32_t sent = 0;

    for (uint32_t forwarded = 0; sent - forwarded < VSOCK_WINDOW;) {
        uint32_t size = MIN(sizeof(BULK), VSOCK_WINDOW - (sent - forwarded));

        fake_vsock_send(guest, stream, VIRTIO_VSOCK_OP_RW, size, BULK);
        sent += size;
        for (struct fake_packet packet; fake_vsock_receive(guest, &packet);) {
            assert_int_equal(packet.header.op, VIRTIO_VSOCK_OP_CREDIT_UPDATE);
            forwarded = packet.header.fwd_cnt;
        }
    }
    return sent;
}

static void a_round_trip_costs_one_interrupt_and_one_notification(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_vsock(BUFFERS);
    AUTO_STREAM struct fake_stream stream = fake_vsock_open(guest, WINDOW);
    unsigned interrupts = fake_interrupts(guest, DEVICE_VSOCK);
    size_t notifications = guest->driver.notifications;

    (void)state;
    for (int i = 0; i < 1000; i++)
        assert_converses(guest, &stream);
    assert_int_equal(fake_interrupts(guest, DEVICE_VSOCK) - interrupts, 1000);
    assert_int_equal(guest->driver.notifications - notifications, 1000);
    assert_false(devices_poll(guest->devices));
}

static void a_guest_that_only_sends_is_interrupted_before_its_ring_fills(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_vsock(BUFFERS);
    AUTO_STREAM struct fake_stream stream = fake_vsock_open(guest, WINDOW);
    unsigned interrupts = fake_interrupts(guest, DEVICE_VSOCK);

    (void)state;
    for (int i = 0; i < 32; i++) /* a quarter of the ring */
        guest_says(guest, &stream, "x");
    assert_in_range(fake_interrupts(guest, DEVICE_VSOCK) - interrupts, 1, 2);
}

/* Linux wakes a writer for new credit only once it has freed most of what it sent. */
static void a_large_packet_is_announced_even_if_it_earns_no_credit_update(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_vsock(BUFFERS);
    AUTO_STREAM struct fake_stream stream = fake_vsock_open(guest, WINDOW);
    unsigned interrupts = fake_interrupts(guest, DEVICE_VSOCK);

    (void)state;
    fake_vsock_send(guest, &stream, VIRTIO_VSOCK_OP_RW, 16 * KIB, BULK);
    guest_hears_nothing(guest);
    assert_int_equal(fake_interrupts(guest, DEVICE_VSOCK) - interrupts, 1);
}

static void a_connection_waits_for_the_driver_and_brings_its_first_bytes(void **state)
{
    AUTO_GUEST struct fake_guest *guest = fake_guest_boot((struct fake_options){0});
    AUTO_FD int fd = fake_vsock_dial(guest, 7);

    (void)state;
    host_says(fd, "hello");
    close(fake_vsock_dial(guest, 8)); /* one that gives up is forgotten */
    fake_settle(guest);
    fake_vsock_start(guest, BUFFERS);
    assert_int_equal(fake_vsock_expect(guest, VIRTIO_VSOCK_OP_REQUEST).header.dst_port, 7);
    guest_hears(guest, "hello");
    guest_hears_nothing(guest);
    assert_int_equal(fake_interrupts(guest, DEVICE_VSOCK), 1);
}

static void a_refusal_closes_the_socket(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_vsock(BUFFERS);
    AUTO_STREAM struct fake_stream stream = {.fd = fake_vsock_dial(guest, 7), .guest_port = 7};

    (void)state;
    stream.host_port = fake_vsock_expect(guest, VIRTIO_VSOCK_OP_REQUEST).header.src_port;
    fake_vsock_send(guest, &stream, VIRTIO_VSOCK_OP_RST, 0, NULL);
    host_hears(stream.fd, "");
    guest_hears_nothing(guest);
}

static void the_guests_own_connections_and_strays_are_reset(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_vsock(BUFFERS);
    AUTO_STREAM struct fake_stream stream = fake_vsock_open(guest, WINDOW);
    const struct fake_stream stray = {.host_port = stream.host_port, .guest_port = 5};

    (void)state;
    fake_vsock_send(guest, &stray, VIRTIO_VSOCK_OP_REQUEST, 0, NULL);
    assert_int_equal(fake_vsock_expect(guest, VIRTIO_VSOCK_OP_RST).header.dst_port, 5);
    guest_says(guest, &stray, "not mine");
    assert_int_equal(fake_vsock_expect(guest, VIRTIO_VSOCK_OP_RST).header.dst_port, 5);
    fake_vsock_send(guest, &stray, VIRTIO_VSOCK_OP_RST, 0, NULL);
    guest_hears_nothing(guest);

    for (int i = 0; i < 10 * VSOCK_MAX_REFUSALS; i++)
        fake_vsock_send(guest, &stray, VIRTIO_VSOCK_OP_REQUEST, 0, NULL);
    size_t answers = 0;
    for (struct fake_packet packet; fake_vsock_receive(guest, &packet);)
        answers++;
    assert_int_equal(answers, BUFFERS + VSOCK_MAX_REFUSALS);
    assert_converses(guest, &stream);
}

static int give_egress(struct fake_guest *guest)
{
    struct error err;
    int ours;
    int theirs;

    assert_ok(unix_pair(SOCK_SEQPACKET, &ours, &theirs, &err), &err);
    devices_set_egress(guest->devices, theirs);
    return ours;
}

/* The result has no socket if the guest was refused. */
static struct fake_stream dial_out(struct fake_guest *guest, int channel, uint32_t guest_port)
{
    struct fake_stream stream = {
        .fd = -1, .host_port = EGRESS_VSOCK_PORT, .guest_port = guest_port, .window = WINDOW};
    struct packet packet;
    struct error err;

    fake_vsock_send(guest, &stream, VIRTIO_VSOCK_OP_REQUEST, 0, NULL);
    if (channel >= 0 && packet_receive(channel, &packet, 0, &err) == 0)
        stream.fd = packet.fds[0];
    assert_int_equal(
        fake_vsock_expect(guest, stream.fd < 0 ? VIRTIO_VSOCK_OP_RST : VIRTIO_VSOCK_OP_RESPONSE)
            .header.dst_port,
        guest_port);
    return stream;
}

static void the_guest_dials_out_only_through_an_egress_channel(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_vsock(BUFFERS);

    (void)state;
    assert_int_equal(dial_out(guest, -1, 1).fd, -1);

    AUTO_FD int channel = give_egress(guest);
    AUTO_STREAM struct fake_stream first = dial_out(guest, channel, 1);
    AUTO_STREAM struct fake_stream second = dial_out(guest, channel, 1 + VSOCK_BUCKETS);
    assert_converses(guest, &first);
    assert_converses(guest, &second);

    fd_close(&channel);
    assert_int_equal(dial_out(guest, -1, 2).fd, -1);
    assert_converses(guest, &first);
    fake_vsock_send(guest, &first, VIRTIO_VSOCK_OP_RST, 0, NULL);
    host_hears(first.fd, "");
}

static void outbound_streams_leave_room_for_the_hosts(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_vsock(BUFFERS);
    AUTO_FD int channel = give_egress(guest);
    int fds[VSOCK_MAX_OUTBOUND];
    struct rlimit limit;

    (void)state;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    for (uint32_t i = 0; i < VSOCK_MAX_OUTBOUND; i++)
        assert_true((fds[i] = dial_out(guest, channel, i).fd) >= 0);
    assert_int_equal(dial_out(guest, channel, VSOCK_MAX_OUTBOUND).fd, -1);

    AUTO_STREAM struct fake_stream inbound = fake_vsock_open(guest, WINDOW);
    assert_converses(guest, &inbound);
    for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
        close(fds[i]);
}

static void the_host_can_finish_sending_and_still_hear(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_vsock(BUFFERS);
    AUTO_STREAM struct fake_stream stream = fake_vsock_open(guest, WINDOW);

    (void)state;
    host_says(stream.fd, "question");
    shutdown(stream.fd, SHUT_WR);
    guest_hears(guest, "question");
    assert_int_equal(fake_vsock_expect(guest, VIRTIO_VSOCK_OP_SHUTDOWN).header.flags,
                     VIRTIO_VSOCK_SHUTDOWN_SEND);
    guest_says(guest, &stream, "answer");
    fake_vsock_send(guest, &stream, VIRTIO_VSOCK_OP_SHUTDOWN, BOTH_WAYS, NULL);
    fake_vsock_expect(guest, VIRTIO_VSOCK_OP_RST);
    host_hears(stream.fd, "answer");
    host_hears(stream.fd, "");
}

static void the_guest_can_finish_sending_and_still_hear(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_vsock(BUFFERS);
    AUTO_STREAM struct fake_stream stream = fake_vsock_open(guest, WINDOW);

    (void)state;
    fake_vsock_send(guest, &stream, VIRTIO_VSOCK_OP_SHUTDOWN, VIRTIO_VSOCK_SHUTDOWN_SEND, NULL);
    host_hears(stream.fd, "");
    host_says(stream.fd, "still here");
    fd_close(&stream.fd);
    guest_hears(guest, "still here");
    fake_vsock_expect(guest, VIRTIO_VSOCK_OP_RST);
    guest_hears_nothing(guest);
}

static void a_close_on_the_host_waits_for_credit_to_deliver_all(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_vsock(BUFFERS);
    struct fake_stream stream = fake_vsock_open(guest, 4);

    (void)state;
    host_says(stream.fd, "abcdef");
    fd_close(&stream.fd);
    guest_hears(guest, "abcd");
    assert_int_equal(fake_vsock_expect(guest, VIRTIO_VSOCK_OP_SHUTDOWN).header.flags,
                     VIRTIO_VSOCK_SHUTDOWN_RCV);
    guest_hears_nothing(guest);
    stream.consumed = 4;
    guest_says(guest, &stream, "into the void");
    guest_hears(guest, "ef");
    fake_vsock_expect(guest, VIRTIO_VSOCK_OP_RST);
}

static void a_slow_reader_holds_up_nobody_and_loses_nothing_to_a_reset(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_vsock(BUFFERS);
    AUTO_STREAM struct fake_stream slow = fake_vsock_open(guest, 0);
    AUTO_STREAM struct fake_stream quick = fake_vsock_open(guest, WINDOW);
    size_t sent = fill_up(guest, &slow);
    uint8_t chunk[16 * KIB];

    (void)state;
    assert_converses(guest, &quick);
    fake_vsock_send(guest, &slow, VIRTIO_VSOCK_OP_RST, 0, NULL);
    assert_int_equal(send(slow.fd, "x", 1, MSG_NOSIGNAL), -1);
    for (ssize_t size; (size = read(slow.fd, chunk, sizeof(chunk))) != 0; fake_settle(guest)) {
        assert_true(size > 0);
        sent -= size;
    }
    assert_int_equal(sent, 0);
}

static void streams_with_much_to_send_take_turns(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_vsock(1);
    AUTO_STREAM struct fake_stream bulk = fake_vsock_open(guest, WINDOW);
    AUTO_STREAM struct fake_stream small = fake_vsock_open(guest, WINDOW);

    (void)state;
    assert_int_equal(write(bulk.fd, BULK, sizeof(BULK)), sizeof(BULK));
    fake_settle(guest);
    host_says(small.fd, "me too");
    fake_vsock_expect(guest, VIRTIO_VSOCK_OP_RW);
    fake_vsock_expect(guest, VIRTIO_VSOCK_OP_RW);
    guest_hears(guest, "me too");
}

static void a_guest_that_ignores_credit_loses_only_that_stream(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_vsock(BUFFERS);
    AUTO_STREAM struct fake_stream greedy = fake_vsock_open(guest, WINDOW);
    AUTO_STREAM struct fake_stream other = fake_vsock_open(guest, WINDOW);

    (void)state;
    fill_up(guest, &greedy);
    fake_vsock_send(guest, &greedy, VIRTIO_VSOCK_OP_RW, sizeof(BULK), BULK);
    assert_int_equal(fake_vsock_expect(guest, VIRTIO_VSOCK_OP_RST).header.src_port,
                     greedy.host_port);
    assert_converses(guest, &other);
}

static void connections_past_the_limit_are_closed(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_vsock(0);
    int fds[VSOCK_MAX_STREAMS + 1];
    struct rlimit limit;
    char byte;

    (void)state;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
        fds[i] = fake_vsock_dial(guest, 7);
    for (size_t i = 0; i < ARRAY_SIZE(fds); i++) {
        assert_int_equal(read(fds[i], &byte, 1), i < VSOCK_MAX_STREAMS ? -1 : 0);
        close(fds[i]);
    }
}

static void a_reset_or_a_short_packet_closes_every_stream(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_vsock(BUFFERS);
    AUTO_STREAM struct fake_stream before = fake_vsock_open(guest, WINDOW);

    (void)state;
    fake_vsock_start(guest, BUFFERS);
    host_hears(before.fd, "");

    AUTO_STREAM struct fake_stream after = fake_vsock_open(guest, WINDOW);
    fake_vsock_offer(guest, &after, VIRTIO_VSOCK_OP_RW, 100, BULK);
    fake_ring(guest, DEVICE_VSOCK, FAKE_VSOCK_TRANSMIT).desc[2].len = 99;
    fake_settle(guest);
    assert_true(fake_is_broken(guest, DEVICE_VSOCK));
    host_hears(after.fd, "");
    AUTO_FD int late = fake_vsock_dial(guest, 7);
    host_hears(late, "");
}

/* ---- Checkpoints */

static bool has_event(struct fake_guest *guest)
{
    struct vring_used_elem used;

    fake_settle(guest);
    return fake_collect(guest, DEVICE_VSOCK, FAKE_VSOCK_EVENT, &used);
}

static void only_the_child_of_a_fork_is_reset_and_it_is_interrupted_for_that(void **state)
{
    AUTO_GUEST struct fake_guest *parent = boot_vsock(BUFFERS);
    AUTO_STREAM struct fake_stream stream = fake_vsock_open(parent, WINDOW);
    AUTO_GUEST struct fake_guest *child = fake_guest_fork(parent);

    (void)state;
    assert_false(has_event(parent));
    assert_converses(parent, &stream);
    assert_true(has_event(child));
    assert_int_equal(fake_interrupts(child, DEVICE_VSOCK), 1);
}

static void nothing_reaches_a_child_before_its_reset_and_ports_go_on(void **state)
{
    AUTO_GUEST struct fake_guest *parent = boot_vsock(BUFFERS);
    AUTO_STREAM struct fake_stream old = fake_vsock_open(parent, WINDOW);
    AUTO_GUEST struct fake_guest *child = fake_guest_fork(parent);
    AUTO_FD int fd = fake_vsock_dial(child, 7);

    (void)state;
    assert_true(has_event(child));
    fake_set(child, DEVICE_VSOCK, VIRTIO_MMIO_QUEUE_NOTIFY, FAKE_VSOCK_EVENT);
    guest_hears_nothing(child);

    /* Saved again with the reset half handled, it waits for that one and gets no second. */
    AUTO_GUEST struct fake_guest *grandchild = fake_guest_fork(child);
    AUTO_FD int other = fake_vsock_dial(grandchild, 7);
    guest_hears_nothing(grandchild);

    struct fake_guest *both[] = {child, grandchild};
    for (size_t i = 0; i < ARRAY_SIZE(both); i++) {
        fake_vsock_add_event_buffer(both[i]);
        assert_true(fake_vsock_expect(both[i], VIRTIO_VSOCK_OP_REQUEST).header.src_port >
                    old.host_port);
        assert_false(has_event(both[i]));
    }
    host_says(fd, "a");
    host_says(other, "b");
    guest_hears(child, "a");
    guest_hears(grandchild, "b");
}

static void a_packet_pending_at_a_save_is_handled_on_both_sides(void **state)
{
    AUTO_GUEST struct fake_guest *parent = boot_vsock(BUFFERS);
    AUTO_STREAM struct fake_stream stream = fake_vsock_open(parent, WINDOW);

    (void)state;
    fake_vsock_offer(parent, &stream, VIRTIO_VSOCK_OP_RW, 4, "late");
    AUTO_GUEST struct fake_guest *child = fake_guest_fork(parent);
    fake_await(parent, DEVICE_VSOCK, FAKE_VSOCK_TRANSMIT);
    host_hears(stream.fd, "late");
    fake_await(child, DEVICE_VSOCK, FAKE_VSOCK_TRANSMIT);
    assert_true(has_event(child));
    fake_vsock_add_event_buffer(child);
    fake_vsock_expect(child, VIRTIO_VSOCK_OP_RST);
}

static void a_pause_or_a_save_without_streams_needs_no_reset(void **state)
{
    AUTO_GUEST struct fake_guest *parent = boot_vsock(BUFFERS);
    AUTO_GUEST struct fake_guest *child = fake_guest_fork(parent);
    AUTO_STREAM struct fake_stream stream = fake_vsock_open(child, WINDOW);

    (void)state;
    devices_pause(child->devices);
    host_says(stream.fd, "wake up");
    guest_hears_nothing(child);
    devices_resume(child->devices);
    guest_hears(child, "wake up");
    assert_false(has_event(child));
}

/* ---- Several streams under random credit, buffers and reading */

enum {
    FLOWS = 4,
    FLOW_SIZE = 2 * MIB,
};

struct flow {
    struct fake_stream stream;
    uint32_t host_sent, guest_got, guest_sent, host_got, host_forwarded;
    uint8_t inward[FLOW_SIZE];
    uint8_t outward[FLOW_SIZE];
};

static uint32_t random_size(uint32_t most)
{
    uint32_t size = 1 + test_random_below(test_random_below(2) ? 200 : FAKE_VSOCK_MAX_SEND);

    return MIN(size, most);
}

static void flow_receive(struct fake_guest *guest, struct flow *flows)
{
    struct fake_packet packet;

    for (int left = test_random_below(20); left > 0 && fake_vsock_receive(guest, &packet); left--) {
        struct flow *flow = &flows[packet.header.src_port - flows[0].stream.host_port];

        assert_in_range(packet.header.op, VIRTIO_VSOCK_OP_RW, VIRTIO_VSOCK_OP_CREDIT_UPDATE);
        assert_int_equal(memcmp(packet.data, flow->inward + flow->guest_got, packet.header.len), 0);
        flow->guest_got += packet.header.len;
        assert_true(flow->guest_got - flow->stream.consumed <= flow->stream.window);
        flow->host_forwarded = packet.header.fwd_cnt;
    }
}

static void flow_step(struct fake_guest *guest, struct flow *flow)
{
    static uint8_t chunk[FAKE_VSOCK_MAX_SEND];
    uint32_t credit = VSOCK_WINDOW - (flow->guest_sent - flow->host_forwarded);
    ssize_t size;

    switch (test_random_below(4)) {
    case 0:
        size = write(flow->stream.fd, flow->inward + flow->host_sent,
                     random_size(FLOW_SIZE - flow->host_sent));
        flow->host_sent += MAX(size, 0);
        break;
    case 1:
        size = read(flow->stream.fd, chunk, random_size(sizeof(chunk)) / 2 + 1);
        assert_true(size > 0 || (size < 0 && errno == EAGAIN));
        assert_int_equal(memcmp(chunk, flow->outward + flow->host_got, MAX(size, 0)), 0);
        flow->host_got += MAX(size, 0);
        break;
    case 2:
        size = random_size(MIN(credit, FLOW_SIZE - flow->guest_sent));
        fake_vsock_send(guest, &flow->stream, VIRTIO_VSOCK_OP_RW, size,
                        flow->outward + flow->guest_sent);
        flow->guest_sent += size;
        break;
    default:
        flow->stream.consumed += random_size(flow->guest_got - flow->stream.consumed);
        fake_vsock_send(guest, &flow->stream, VIRTIO_VSOCK_OP_CREDIT_UPDATE, 0, NULL);
    }
}

static void bytes_arrive_whole_and_in_order_under_random_credit(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_vsock(20);
    AUTO_FREE struct flow *flows = alloc_array(FLOWS, sizeof(*flows));

    (void)state;
    for (size_t i = 0; i < FLOWS; i++) {
        flows[i].stream = fake_vsock_open(guest, 5000 + test_random_below(WINDOW >> 2 * i));
        test_random_fill(flows[i].inward, FLOW_SIZE);
        test_random_fill(flows[i].outward, FLOW_SIZE);
    }
    for (size_t i = 0, steps = 0; i < FLOWS; steps++) {
        assert_true(steps < 1000000);
        flow_step(guest, &flows[test_random_below(FLOWS)]);
        flow_receive(guest, flows);
        if (flows[i].guest_got == FLOW_SIZE && flows[i].host_got == FLOW_SIZE)
            i++;
    }
    for (size_t i = 0; i < FLOWS; i++)
        close(flows[i].stream.fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_round_trip_costs_one_interrupt_and_one_notification),
        cmocka_unit_test(a_guest_that_only_sends_is_interrupted_before_its_ring_fills),
        cmocka_unit_test(a_large_packet_is_announced_even_if_it_earns_no_credit_update),
        cmocka_unit_test(a_connection_waits_for_the_driver_and_brings_its_first_bytes),
        cmocka_unit_test(a_refusal_closes_the_socket),
        cmocka_unit_test(the_guests_own_connections_and_strays_are_reset),
        cmocka_unit_test(the_guest_dials_out_only_through_an_egress_channel),
        cmocka_unit_test(outbound_streams_leave_room_for_the_hosts),
        cmocka_unit_test(the_host_can_finish_sending_and_still_hear),
        cmocka_unit_test(the_guest_can_finish_sending_and_still_hear),
        cmocka_unit_test(a_close_on_the_host_waits_for_credit_to_deliver_all),
        cmocka_unit_test(a_slow_reader_holds_up_nobody_and_loses_nothing_to_a_reset),
        cmocka_unit_test(streams_with_much_to_send_take_turns),
        cmocka_unit_test(a_guest_that_ignores_credit_loses_only_that_stream),
        cmocka_unit_test(connections_past_the_limit_are_closed),
        cmocka_unit_test(a_reset_or_a_short_packet_closes_every_stream),
        cmocka_unit_test(only_the_child_of_a_fork_is_reset_and_it_is_interrupted_for_that),
        cmocka_unit_test(nothing_reaches_a_child_before_its_reset_and_ports_go_on),
        cmocka_unit_test(a_packet_pending_at_a_save_is_handled_on_both_sides),
        cmocka_unit_test(a_pause_or_a_save_without_streams_needs_no_reset),
        cmocka_unit_test(bytes_arrive_whole_and_in_order_under_random_credit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
