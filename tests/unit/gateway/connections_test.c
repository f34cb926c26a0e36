/* Verdicts, pass-through, live policy, limits and events, through the gateway's own protocols. */
#include "testing.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "gateway/harness.h"

#define HOST "example.com"

static void allow(const char *const *rules)
{
    harness_configure((struct harness_settings){.allow = rules});
}

static void expect_both_ways(struct ends ends)
{
    end_say(ends.guest, "ping");
    end_expect(ends.server, "ping");
    end_say(ends.server, "pong");
    end_expect(ends.guest, "pong");
}

static void hang_up(struct ends ends)
{
    shutdown(ends.guest.fd, SHUT_RDWR);
    shutdown(ends.server.fd, SHUT_RDWR);
}

static void a_denied_name_is_reported_and_never_looked_up(void **state)
{
    (void)state;
    harness_configure(
        (struct harness_settings){.allow = LIST("*." HOST ":443"), .deny = LIST("bad." HOST)});
    assert_int_equal(harness_verdict(harness_ask("Other.Example.ORG.", 443)), EGRESS_DENIED);
    assert_true(harness_has_event());

    struct bytes event = harness_event(GATEWAY_VERDICT_DENIED);
    assert_string_equal(wire_string(event, GATEWAY_TAG_HOST), "other.example.org");
    assert_int_equal(wire_u64(event, GATEWAY_TAG_PORT, 0), 443);
    assert_null(wire_string(event, GATEWAY_TAG_RULE));
    assert_null(wire_string(event, GATEWAY_TAG_REASON));

    assert_int_equal(harness_verdict(harness_ask("bad." HOST, 443)), EGRESS_DENIED);
    assert_string_equal(wire_string(harness_event(GATEWAY_VERDICT_DENIED), GATEWAY_TAG_RULE),
                        "bad." HOST);
    assert_int_equal(harness_dials(), 0);
}

static void malformed_requests_are_denied(void **state)
{
    static const char with_nul[] = "\2\0\x25\0\0\0"
                                   "\1\0\x11\0\0\0a.test\0.test.com\0"
                                   "\2\0\x08\0\0\0\x50\0\0\0\0\0\0\0";
    struct end guest;

    (void)state;
    allow(LIST("*"));
    assert_int_equal(harness_verdict(harness_ask("0x7f.1", 80)), EGRESS_DENIED);
    assert_int_equal(harness_verdict(harness_ask("a\r\nb", 80)), EGRESS_DENIED);
    assert_int_equal(harness_verdict(harness_ask(HOST, 0)), EGRESS_DENIED);
    assert_int_equal(harness_verdict(harness_ask(HOST, 65536 + 80)), EGRESS_DENIED);
    end_write(guest = harness_stream(), (struct bytes){(uint8_t *)with_nul, sizeof(with_nul) - 1});
    assert_int_equal(harness_verdict(guest), EGRESS_DENIED);
    end_say(guest = harness_stream(), "GET / HTTP/1.1\r\n\r\n");
    assert_int_equal(harness_verdict(guest), EGRESS_DENIED);
    assert_int_equal(harness_dials(), 0);
}

static void the_address_from_the_daemon_is_judged_again(void **state)
{
    (void)state;
    allow(LIST("*." HOST));
    assert_int_equal(harness_verdict(harness_ask(HARNESS_PRIVATE_NAME, 443)), EGRESS_DENIED);
    assert_contains(wire_string(harness_event(GATEWAY_VERDICT_DENIED), GATEWAY_TAG_REASON),
                    "internal address");
}

static void a_host_that_cannot_be_reached_says_why(void **state)
{
    (void)state;
    allow(LIST("*"));
    assert_int_equal(harness_verdict(harness_ask(HARNESS_MISSING_NAME, 443)), EGRESS_FAILED);
    assert_contains(wire_string(harness_event(GATEWAY_VERDICT_FAILED), GATEWAY_TAG_REASON),
                    "no such name");
}

static void a_server_may_speak_first_and_each_side_may_half_close(void **state)
{
    (void)state;
    allow(LIST(HOST ":22"));

    struct ends ends = harness_connect(HOST, 22);
    end_say(ends.server, "SSH-2.0-server\r\n");
    end_expect(ends.guest, "SSH-2.0-server\r\n");
    end_say(ends.guest, "SSH-2.0\r\n");
    shutdown(ends.guest.fd, SHUT_WR);
    assert_string_equal(end_rest(ends.server), "SSH-2.0\r\n");
    end_say(ends.server, "late");
    shutdown(ends.server.fd, SHUT_WR);
    assert_string_equal(end_rest(ends.guest), "late");

    struct bytes event = harness_event(GATEWAY_VERDICT_ALLOWED);
    assert_string_equal(wire_string(event, GATEWAY_TAG_RULE), HOST ":22");
    assert_int_equal(wire_u64(event, GATEWAY_TAG_SENT, 0), 9);
    assert_int_equal(wire_u64(event, GATEWAY_TAG_RECEIVED, 0), 20);
}

static void the_last_bytes_of_a_guest_that_has_gone_arrive(void **state)
{
    static uint8_t data[64 * KIB];

    (void)state;
    allow(LIST(HOST));
    memset(data, 'x', sizeof(data));

    struct ends ends = harness_connect(HOST, 9000);
    end_write(ends.guest, (struct bytes){data, sizeof(data)});
    shutdown(ends.guest.fd, SHUT_RDWR);
    end_expect_bytes(ends.server, (struct bytes){data, sizeof(data)});
    harness_event(GATEWAY_VERDICT_ALLOWED); /* though the server has not closed */
}

/* Whether the server gets the hello. If it does not, it must get nothing. */
static bool hello_passes(const char *host, const char *name)
{
    AUTO_BUFFER struct buffer hello = {0};
    struct ends ends = harness_connect(host, 443);
    char first;

    harness_hello(&hello, name);
    for (size_t at = 0; at < hello.size; at += 7)
        end_write(ends.guest, (struct bytes){hello.data + at, MIN(7, hello.size - at)});
    if (recv(ends.server.fd, &first, 1, MSG_PEEK) == 0) {
        assert_contains(wire_string(harness_event(GATEWAY_VERDICT_DENIED), GATEWAY_TAG_REASON),
                        "TLS hello");
        return false;
    }
    end_expect_bytes(ends.server, buffer_bytes(&hello));
    return true;
}

static void a_hello_must_name_the_host(void **state)
{
    (void)state;
    harness_configure((struct harness_settings){.allow = LIST("*"), .deny = LIST("bad." HOST)});
    assert_true(hello_passes(HOST, "EXAMPLE.com"));
    assert_false(hello_passes(HOST, "other." HOST));
    assert_false(hello_passes(HOST, NULL));
    assert_true(hello_passes("192.0.2.1", NULL));
    assert_true(hello_passes("192.0.2.1", HOST));
    assert_false(hello_passes("192.0.2.1", "bad." HOST));
}

static void a_host_with_a_secret_still_passes_other_protocols(void **state)
{
    (void)state;
    harness_configure((struct harness_settings){.secrets = {{"KEY", "hunter2", .host = HOST}}});
    expect_both_ways(harness_connect(HOST, 9000));

    struct ends ends = harness_connect(HOST, 22);
    end_say(ends.server, "banner");
    end_expect(ends.guest, "banner");
    expect_both_ways(ends);
}

static void a_revoked_rule_closes_only_its_own_connections(void **state)
{
    (void)state;
    allow(LIST("a." HOST, "b." HOST, "c." HOST));

    struct ends a = harness_connect("a." HOST, 22), b = harness_connect("b." HOST, 22);
    struct ends c = harness_connect("c." HOST, 22);
    expect_both_ways(c);
    allow(LIST("b." HOST, "c." HOST));
    assert_string_equal(end_rest(a.guest), "");
    assert_string_equal(end_rest(a.server), "");
    assert_string_equal(wire_string(harness_event(GATEWAY_VERDICT_REVOKED), GATEWAY_TAG_RULE),
                        "a." HOST);

    allow(LIST("b." HOST, "GET c." HOST));
    assert_string_equal(end_rest(c.guest), "");
    expect_both_ways(b);

    harness_configure(
        (struct harness_settings){.allow = LIST("b." HOST), .deny = LIST("192.0.2.0/24")});
    assert_string_equal(end_rest(b.guest), "");
}

static void bad_settings_leave_the_old_ones(void **state)
{
    (void)state;
    allow(LIST(HOST));
    assert_int_equal(harness_send_settings(bytes_of_string("garbage"))->type, GATEWAY_FAILED);
    expect_both_ways(harness_connect(HOST, 22));
}

static void connections_and_events_outlast_the_daemon(void **state)
{
    (void)state;
    allow(LIST(HOST));

    struct ends open = harness_connect(HOST, 22);
    harness_leave();
    expect_both_ways(open);
    assert_int_equal(harness_verdict(harness_ask("example.org", 22)), EGRESS_DENIED);

    struct end waiting = harness_ask(HOST, 22);
    harness_return();
    assert_int_equal(harness_verdict(waiting), EGRESS_ACCEPTED);
    harness_event(GATEWAY_VERDICT_DENIED);
    assert_int_equal(wire_u64(harness_status()->value, GATEWAY_TAG_CONNECTIONS, 0), 2);
    expect_both_ways(open);
}

static void connections_past_the_limit_fail_until_one_ends(void **state)
{
    (void)state;
    harness_configure((struct harness_settings){.allow = LIST(HOST), .connections = 2});

    struct ends first = harness_connect(HOST, 22);
    harness_connect(HOST, 22);
    assert_int_equal(harness_verdict(harness_ask(HOST, 22)), EGRESS_FAILED);
    assert_contains(wire_string(harness_event(GATEWAY_VERDICT_FAILED), GATEWAY_TAG_REASON),
                    "limit of 2 connections");
    hang_up(first);
    harness_event(GATEWAY_VERDICT_ALLOWED);
    expect_both_ways(harness_connect(HOST, 22));
}

/* Only a lower bound on the time, which a slow host cannot break. */
static void bandwidth_is_shared_by_both_ways_of_all_connections(void **state)
{
    static uint8_t data[20000];

    (void)state;
    harness_configure(
        (struct harness_settings){.allow = LIST(HOST), .bytes_per_s = 5 * sizeof(data)});

    struct ends up = harness_connect(HOST, 22), down = harness_connect(HOST, 22);
    int64_t started_ms = clock_now_ms();
    end_write(up.guest, (struct bytes){data, sizeof(data)});
    end_write(down.server, (struct bytes){data, sizeof(data)});
    end_expect_bytes(up.server, (struct bytes){data, sizeof(data)});
    end_expect_bytes(down.guest, (struct bytes){data, sizeof(data)});
    assert_true(clock_now_ms() - started_ms >= 300);
}

static void a_flood_of_events_is_thinned_and_counted(void **state)
{
    const uint64_t sent = 100;
    uint64_t seen = 0, dropped = 0;

    (void)state;
    harness_configure((struct harness_settings){.events_per_s = 1});
    for (size_t i = 0; i < sent; i++)
        assert_int_equal(harness_verdict(harness_ask(HOST, 22)), EGRESS_DENIED);
    harness_status();
    while (seen + dropped < sent) {
        struct bytes event = harness_any_event();

        seen += wire_u64(event, GATEWAY_TAG_VERDICT, 0) == GATEWAY_VERDICT_DENIED;
        dropped += wire_u64(event, GATEWAY_TAG_DROPPED, 0);
    }
    assert_int_equal(seen + dropped, sent);
    assert_in_range(seen, 10, sent / 2);
    assert_false(harness_has_event());
}

static void the_program_is_jailed(void **state)
{
    AUTO_BUFFER struct buffer status = {0};
    AUTO_FREE char *path = alloc_printf("/proc/%d/status", harness_jailed_pid());
    struct error err;

    (void)state;
    harness_status();
    assert_ok(file_read(AT_FDCWD, path, MIB, &status, &err), &err);
    assert_contains(buffer_string(&status), "Seccomp:\t2");
    assert_contains(buffer_string(&status), "NoNewPrivs:\t1");
    assert_contains(buffer_string(&status), "CapEff:\t0000000000000000");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(a_denied_name_is_reported_and_never_looked_up),
        HARNESS_TEST(malformed_requests_are_denied),
        HARNESS_TEST(the_address_from_the_daemon_is_judged_again),
        HARNESS_TEST(a_host_that_cannot_be_reached_says_why),
        HARNESS_TEST(a_server_may_speak_first_and_each_side_may_half_close),
        HARNESS_TEST(the_last_bytes_of_a_guest_that_has_gone_arrive),
        HARNESS_TEST(a_hello_must_name_the_host),
        HARNESS_TEST(a_host_with_a_secret_still_passes_other_protocols),
        HARNESS_TEST(a_revoked_rule_closes_only_its_own_connections),
        HARNESS_TEST(bad_settings_leave_the_old_ones),
        HARNESS_TEST(connections_and_events_outlast_the_daemon),
        HARNESS_TEST(connections_past_the_limit_fail_until_one_ends),
        HARNESS_TEST(bandwidth_is_shared_by_both_ways_of_all_connections),
        HARNESS_TEST(a_flood_of_events_is_thinned_and_counted),
    };
    const struct CMUnitTest jail[] = {HARNESS_TEST(the_program_is_jailed)};

    return HARNESS_RUN(tests) + cmocka_run_group_tests(jail, harness_use_program, NULL);
}
