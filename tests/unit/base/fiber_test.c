#include "base/fiber.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/stream.h"
#include "base/unix.h"
#include "testing.h"

enum {
    WORKERS = 100,
    BULK_SIZE = 3 * MIB
};

struct turns {
    struct fiber_lock lock;
    int inside;
    int done;
};

static void take_a_turn(void *argument)
{
    struct turns *turns = argument;
    FIBER_LOCKED(&turns->lock);

    assert_int_equal(++turns->inside, 1);
    fiber_yield();
    turns->inside--;
    turns->done++;
}

static void a_lock_admits_one_fiber_at_a_time(void *unused)
{
    struct turns turns = {0};
    struct fiber_group group = {0};

    (void)unused;
    for (int i = 0; i < WORKERS; i++)
        fiber_group_spawn(&group, take_a_turn, &turns);
    fiber_group_wait(&group);
    assert_int_equal(turns.done, WORKERS);
}

static void raise_it(void *signal)
{
    fiber_signal_raise(signal);
}

static void a_signal_wakes_a_waiter_or_its_deadline_does(void *unused)
{
    struct fiber_signal signal = {0};
    int64_t deadline = clock_deadline(5);

    (void)unused;
    assert_false(fiber_signal_wait(&signal, deadline));
    assert_true(clock_now_ms() >= deadline);
    fiber_spawn(raise_it, &signal);
    assert_true(fiber_signal_wait(&signal, NO_DEADLINE));
}

static void read_a_byte(void *fds)
{
    char byte;

    assert_int_equal(read(((int *)fds)[0], &byte, 1), 1);
}

static void write_a_byte(void *fds)
{
    assert_int_equal(write(((int *)fds)[1], "x", 1), 1);
}

static void offloaded_work_does_not_stop_other_fibers(void *unused)
{
    int fds[2];

    (void)unused;
    assert_int_equal(pipe(fds), 0);
    fiber_spawn(write_a_byte, fds);
    fiber_offload(read_a_byte, fds);
    close(fds[0]);
    close(fds[1]);
}

static uint8_t bulk[BULK_SIZE];

static void send_bulk(void *stream)
{
    struct error err;

    assert_ok(stream_write_frame(stream, 7, (struct bytes){bulk, sizeof(bulk)}, &err), &err);
    assert_ok(stream_write_frame(stream, 8, bytes_of_string("too long"), &err), &err);
}

static void frames_larger_than_a_socket_pass_whole(void *unused)
{
    AUTO(stream_close) struct stream writer = STREAM_CLOSED;
    AUTO(stream_close) struct stream reader = STREAM_CLOSED;
    struct fiber_group group = {0};
    struct wire_field frame;
    struct error err;

    (void)unused;
    test_random_fill(bulk, sizeof(bulk));
    assert_ok(unix_pair(SOCK_STREAM, &writer.fd, &reader.fd, &err), &err);
    fiber_group_spawn(&group, send_bulk, &writer);
    assert_ok(stream_read_frame(&reader, sizeof(bulk), &frame, &err), &err);
    assert_int_equal(frame.tag, 7);
    assert_true(bytes_equal(frame.value, (struct bytes){bulk, sizeof(bulk)}));
    assert_int_equal(stream_read_frame(&reader, 3, &frame, &err), -1);
    assert_error(&err, ERROR_TOO_LARGE, "8 bytes");
    fiber_group_wait(&group);
}

static void a_client_s_close_cancels_a_read_and_its_half_close_does_not(void *unused)
{
    AUTO(stream_close) struct stream stream = STREAM_CLOSED;
    AUTO_FD int silent = -1;
    AUTO_FD int client = -1;
    AUTO_FD int server = -1;
    struct error err;

    (void)unused;
    assert_ok(unix_pair(SOCK_STREAM, &stream.fd, &silent, &err), &err);
    assert_ok(unix_pair(SOCK_STREAM, &client, &server, &err), &err);
    stream.cancel_fd = server;
    stream.idle_ms = 20;

    shutdown(client, SHUT_WR);
    assert_int_equal(stream_fill(&stream, &err), -1);
    assert_int_equal(err.code, ERROR_TIMEOUT);
    fd_close(&client);
    assert_int_equal(stream_fill(&stream, &err), -1);
    assert_int_equal(err.code, ERROR_CANCELLED);
}

static void packets_carry_descriptors_through_a_socket_with_a_long_path(void *unused)
{
    AUTO_BUFFER struct buffer path = {0};
    struct packet packet;
    struct error err;
    int fds[2];

    (void)unused;
    buffer_printf(&path, "%s/%0200d", test_folder(), 0);
    assert_ok(folder_make(buffer_string(&path), 0700, &err), &err);
    buffer_printf(&path, "/socket");

    AUTO_FD int listener = unix_listen(buffer_string(&path), SOCK_SEQPACKET, &err);
    AUTO_FD int client = unix_connect(buffer_string(&path), SOCK_SEQPACKET, &err);
    AUTO_FD int server = accept(listener, NULL, NULL);
    assert_int_equal(pipe(fds), 0);
    assert_ok(packet_send(client, 3, bytes_of_string("hi"), fds, 2, NO_DEADLINE, &err), &err);
    assert_ok(packet_receive(server, &packet, NO_DEADLINE, &err), &err);
    assert_int_equal(packet.type, 3);
    assert_int_equal(packet.fd_count, 2);
    write_a_byte(packet.fds);
    read_a_byte(fds);
    packet_close(&packet);

    assert_int_equal(send(client, "junk", 4, 0), 4);
    assert_int_equal(packet_receive(server, &packet, NO_DEADLINE, &err), -1);
    assert_error(&err, ERROR_INVALID, "malformed");
    close(fds[0]);
    close(fds[1]);
}

struct body {
    void (*function)(void *);
};

static void run_in_a_fiber(void **state)
{
    fiber_run(((struct body *)*state)->function, NULL);
}

#define FIBER_TEST(function)                                                                       \
    {                                                                                              \
#function, run_in_a_fiber, NULL, NULL, &(struct body)                                      \
        {                                                                                          \
            function                                                                               \
        }                                                                                          \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIBER_TEST(a_lock_admits_one_fiber_at_a_time),
        FIBER_TEST(a_signal_wakes_a_waiter_or_its_deadline_does),
        FIBER_TEST(offloaded_work_does_not_stop_other_fibers),
        FIBER_TEST(frames_larger_than_a_socket_pass_whole),
        FIBER_TEST(a_client_s_close_cancels_a_read_and_its_half_close_does_not),
        FIBER_TEST(packets_carry_descriptors_through_a_socket_with_a_long_path),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
