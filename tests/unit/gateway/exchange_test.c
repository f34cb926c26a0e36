/* HTTP through the gateway: rules, secrets, masking and streaming, byte for byte on both legs. */
#include "testing.h"

#include <fcntl.h>
#include <openssl/ssl.h>
#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "gateway/harness.h"

#define HOST "example.com"
#define VALUE "s3cr3t-value"
#define STARS "************"
#define H2_AND_HTTP_1 "\x02h2\x08http/1.1"

#define HEAD_OF(request) request " HTTP/1.1\r\nHost: " HOST "\r\n"
#define GET HEAD_OF("GET /")
#define ADDED "Accept-Encoding: identity\r\nAuthorization: Bearer " VALUE "\r\n"
#define OK "HTTP/1.1 200 OK\r\n"
#define EMPTY_REPLY OK "Content-Length: 0\r\n\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n\r\n"
#define UPGRADE "Upgrade: websocket\r\nConnection: Upgrade\r\n\r\n"
#define BYTES(literal) ((struct bytes){(const uint8_t *)(literal), sizeof(literal) - 1})

static void bind_secret(const char *value)
{
    harness_configure((struct harness_settings){.secrets = {{"KEY", value, .host = HOST}}});
}

static void pass(struct end from, struct end to, const char *text)
{
    end_say(from, text);
    end_expect(to, text);
}

/* Sends a request over TLS, and leaves the server's handshake to the caller. */
static struct ends ask_securely(const char *request)
{
    struct ends ends = harness_connect(HOST, 443);

    assert_true(harness_guest_tls(&ends.guest, HOST, H2_AND_HTTP_1));
    end_say(ends.guest, request);
    return ends;
}

static struct ends forward_securely(const char *request, const char *forwarded)
{
    struct ends ends = ask_securely(request);

    assert_true(harness_server_tls(&ends.server, HOST, true));
    end_expect(ends.server, forwarded);
    return ends;
}

static struct ends ask_plainly(const char *request)
{
    struct ends ends = harness_connect(HOST, 80);

    end_say(ends.guest, request);
    return ends;
}

static struct bytes expect_refusal(struct ends ends, const char *status, const char *reason)
{
    const char *reply = end_rest(ends.guest);

    assert_contains(reply, status);
    assert_contains(reply, reason);
    assert_string_equal(end_rest(ends.server), "");
    return harness_event(GATEWAY_VERDICT_DENIED);
}

static void a_secret_replaces_what_the_guest_sent_on_each_request(void **state)
{
    const unsigned char *protocol;
    unsigned size;

    (void)state;
    bind_secret(VALUE);

    struct ends ends = forward_securely(
        GET "authorization: Bearer mine\r\nAccept-Encoding: gzip\r\nAuthorization: again\r\n"
            "X-Forwarded-Host: example.org\r\nAccept: */*\r\n\r\n",
        GET "Accept: */*\r\n" ADDED "\r\n");
    pass(ends.server, ends.guest, EMPTY_REPLY);
    end_say(ends.guest, GET "\r\n");
    end_expect(ends.server, GET ADDED "\r\n");
    SSL_get0_alpn_selected(ends.guest.tls, &protocol, &size);
    assert_true(bytes_equal((struct bytes){protocol, size}, BYTES("http/1.1")));
    assert_string_equal(SSL_get_servername(ends.server.tls, TLSEXT_NAMETYPE_host_name), HOST);

    shutdown(ends.guest.fd, SHUT_RDWR);
    assert_string_equal(wire_string(harness_event(GATEWAY_VERDICT_ALLOWED), GATEWAY_TAG_SECRET),
                        "KEY");
}

static void each_of_a_hosts_secrets_is_sent_masked_and_revocable(void **state)
{
    (void)state;
    harness_configure((struct harness_settings){
        .secrets = {{"A", "pass", .host = HOST, .user = "user"},
                    {"B", "key/1", .host = HOST, .header = "X-Api-Key"},
                    {"C", "elsewhere", .host = "example.org", .header = "X-Other"}},
    });

    struct ends ends =
        forward_securely(GET "X_Api_Key: mine\r\n\r\n", GET "Accept-Encoding: identity\r\n"
                                                            "Authorization: Basic dXNlcjpwYXNz\r\n"
                                                            "X-Api-Key: key/1\r\n\r\n");
    end_say(ends.server, OK "Echo: dXNlcjpwYXNz\r\nContent-Length: 19\r\n\r\npass key\\/1 key%2F1");
    end_expect(ends.guest,
               OK "Echo: ************\r\nContent-Length: 19\r\n\r\n**** ****** *******");

    harness_configure(
        (struct harness_settings){.secrets = {{"B", "key/1", HOST, .header = "X-Api-Key"}}});
    assert_contains(wire_string(harness_event(GATEWAY_VERDICT_REVOKED), GATEWAY_TAG_REASON),
                    "taken away");
}

static void a_secret_can_be_bound_to_an_address(void **state)
{
    (void)state;
    harness_configure(
        (struct harness_settings){.secrets = {{"KEY", VALUE, .host = "[2001:db8::1]:8443"}}});

    struct ends ends = harness_connect("2001:db8::1", 8443);
    assert_true(harness_guest_tls(&ends.guest, "2001:db8::1", ""));
    end_say(ends.guest, "GET / HTTP/1.1\r\nHost: [2001:db8:0::1]:8443\r\n\r\n");
    assert_true(harness_server_tls(&ends.server, "2001:db8::1", true));
    end_expect(ends.server, "GET / HTTP/1.1\r\nHost: [2001:db8::1]:8443\r\n" ADDED "\r\n");
}

static void a_server_that_cannot_prove_its_name_gets_nothing(void **state)
{
    (void)state;
    bind_secret(VALUE);
    for (int is_trusted = 0; is_trusted <= 1; is_trusted++) {
        struct ends ends = ask_securely(GET "\r\n");

        assert_false(
            harness_server_tls(&ends.server, is_trusted ? "example.org" : HOST, is_trusted));
        assert_contains(end_rest(ends.guest), "502 Bad Gateway");

        struct bytes event = harness_event(GATEWAY_VERDICT_FAILED);
        assert_contains(wire_string(event, GATEWAY_TAG_REASON), is_trusted ? "mismatch" : "issuer");
        assert_null(wire_string(event, GATEWAY_TAG_SECRET));
    }
}

static void no_secret_goes_astray(void **state)
{
    (void)state;
    bind_secret(VALUE);
    expect_refusal(ask_securely("GET / HTTP/1.1\r\nHost: example.org\r\n\r\n"), "403", "Host");
    expect_refusal(ask_securely("GET / HTTP/1.1\r\nHost: " HOST ":8443\r\n\r\n"), "403", "Host");
    expect_refusal(ask_securely("GET / HTTP/1.1\r\n\r\n"), "403", "Host");
    expect_refusal(ask_securely(HEAD_OF("GET https://example.org/") "\r\n"), "403", "proxy");
    expect_refusal(ask_securely(HEAD_OF("CONNECT example.org:443") "\r\n"), "403", "proxy");
    expect_refusal(ask_securely(HEAD_OF("TRACE /") "\r\n"), "403", "TRACE");

    struct ends ends = harness_connect(HOST, 443);
    assert_false(harness_guest_tls(&ends.guest, "example.org", ""));
    harness_event(GATEWAY_VERDICT_DENIED);

    end_expect(ask_plainly(GET "Authorization: mine\r\n\r\n").server,
               GET "Authorization: mine\r\nAccept-Encoding: identity\r\n\r\n");
}

static void a_client_that_speaks_only_http_2_is_turned_away(void **state)
{
    (void)state;
    bind_secret(VALUE);

    struct ends ends = harness_connect(HOST, 443);
    assert_false(harness_guest_tls(&ends.guest, HOST, "\x02h2"));
    assert_contains(wire_string(harness_event(GATEWAY_VERDICT_FAILED), GATEWAY_TAG_REASON),
                    "HTTP/1.1");
}

static void a_rotated_secret_is_sent_at_once_and_the_old_one_stays_masked(void **state)
{
    (void)state;
    bind_secret(VALUE);

    struct ends ends = forward_securely(GET "\r\n", GET ADDED "\r\n");
    pass(ends.server, ends.guest, EMPTY_REPLY);
    bind_secret("new-one");
    end_say(ends.guest, GET "\r\n");
    end_expect(ends.server,
               GET "Accept-Encoding: identity\r\nAuthorization: Bearer new-one\r\n\r\n");
    end_say(ends.server, OK "Content-Length: 20\r\n\r\n" VALUE " new-one");
    end_expect(ends.guest, OK "Content-Length: 20\r\n\r\n" STARS " *******");

    harness_configure((struct harness_settings){.allow = LIST(HOST)});
    assert_string_equal(end_rest(ends.guest), "");
    harness_event(GATEWAY_VERDICT_REVOKED);
}

static void events_stream_at_once_and_a_split_secret_is_masked(void **state)
{
    (void)state;
    bind_secret(VALUE);

    struct ends ends = forward_securely(GET "\r\n", GET ADDED "\r\n");
    pass(ends.server, ends.guest, OK "Content-Type: text/event-stream\r\n" CHUNKED);
    pass(ends.server, ends.guest, "9\r\ndata: s\n\n\r\n");
    end_say(ends.server, "c\r\ndata: s3cr3t\r\n");
    end_expect(ends.guest, "6\r\ndata: \r\n");
    end_say(ends.server, "8\r\n-value\n\n\r\n");
    end_expect(ends.guest, "e\r\n" STARS "\n\n\r\n");
    bind_secret("new");
    end_say(ends.server, "5\r\nnew\n\n\r\n");
    end_expect(ends.guest, "5\r\n***\n\n\r\n");
    end_say(ends.server, "3\r\nend\r\n0\r\nTrailer-Echo: " VALUE "\r\n\r\n");
    end_expect(ends.guest, "3\r\nend\r\n0\r\n\r\n");
}

static void a_reply_that_cannot_be_masked_is_withheld(void **state)
{
    (void)state;
    bind_secret(VALUE);

    struct ends ends = forward_securely(GET "\r\n", GET ADDED "\r\n");
    end_say(ends.server, OK "Content-Encoding: gzip\r\nContent-Length: 4\r\n\r\nabcd");
    assert_contains(end_rest(ends.guest), "502 Bad Gateway");
}

static void websocket_messages_pass_whole_and_masked(void **state)
{
    (void)state;
    bind_secret(VALUE);

    struct ends ends = forward_securely(
        GET "Sec-WebSocket-Extensions: permessage-deflate\r\n" UPGRADE, GET ADDED UPGRADE);
    pass(ends.server, ends.guest, "HTTP/1.1 101 Switching Protocols\r\n" UPGRADE "\x81\x02hi");
    pass(ends.guest, ends.server, "\x81\x81mask!");
    end_say(ends.server, "\x01\x08: s3cr3t"
                         "\x89\x0c" VALUE "\x80\x06-value");
    end_expect(ends.guest, "\x01\x02: "
                           "\x89\x0c" STARS "\x80\x0c" STARS);

    harness_configure((struct harness_settings){.deny = LIST("GET " HOST),
                                                .secrets = {{"KEY", VALUE, .host = HOST}}});
    assert_string_equal(end_rest(ends.guest), "");
}

static void a_clone_passes_and_a_push_is_refused_by_name(void **state)
{
    (void)state;
    harness_configure((struct harness_settings){
        .allow = LIST("GET " HOST " /r.git/info/refs", "POST " HOST " /r.git/git-upload-pack"),
        .secrets = {{"KEY", VALUE, .host = HOST}},
    });

    struct ends ends =
        forward_securely(HEAD_OF("GET /r.git/info/refs?service=git-upload-pack") "\r\n",
                         HEAD_OF("GET /r.git/info/refs?service=git-upload-pack") ADDED "\r\n");
    pass(ends.server, ends.guest, EMPTY_REPLY);
    end_say(ends.guest, HEAD_OF("POST /r.git/git-upload-pack") "Content-Length: 4\r\n\r\nwant");
    end_expect(ends.server,
               HEAD_OF("POST /r.git/git-upload-pack") ADDED "Content-Length: 4\r\n\r\nwant");
    pass(ends.server, ends.guest, EMPTY_REPLY);
    end_say(ends.guest, HEAD_OF("POST /r.git/git-receive-pack?/git-upload-pack") CHUNKED);

    struct bytes event = expect_refusal(ends, "403 Forbidden", "GET " HOST " /r.git/info/refs");
    assert_string_equal(wire_string(event, GATEWAY_TAG_METHOD), "POST");
    assert_string_equal(wire_string(event, GATEWAY_TAG_PATH), "/r.git/git-receive-pack");
}

static void nothing_slips_past_an_http_rule(void **state)
{
    const char *const *malformed = LIST(
        "SSH-2.0-client\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        GET "Content-Length: 1\r\n" CHUNKED, GET "Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
        GET "Host: " HOST "\r\n\r\n", GET "A: b\r\n c\r\n\r\n", GET "A: b\nC: d\r\n\r\n",
        GET "Transfer-Encoding : chunked\r\n\r\n");

    (void)state;
    harness_configure((struct harness_settings){.allow = LIST("GET " HOST)});
    for (; *malformed; malformed++)
        expect_refusal(ask_plainly(*malformed), "400 Bad Request", "Hutch refused");
    expect_refusal(ask_plainly(HEAD_OF("PUT /") "\r\n"), "403", "GET " HOST);

    struct ends ends = harness_connect(HOST, 25);
    end_say(ends.server, "220 ready\r\n");
    assert_string_equal(end_rest(ends.guest), "");
    harness_event(GATEWAY_VERDICT_DENIED);

    ends = ask_plainly(
        GET "X-HTTP-Method-Override: PUT\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n");
    end_expect(ends.server, GET "\r\n");
    end_say(ends.server, "HTTP/1.1 101 Switching Protocols\r\n" UPGRADE);
    assert_contains(end_rest(ends.guest), "502 Bad Gateway");
}

static void a_request_cannot_hide_behind_another(void **state)
{
    (void)state;
    harness_configure((struct harness_settings){.allow = LIST("GET " HOST)});

    struct ends ends = ask_plainly(GET UPGRADE HEAD_OF("PUT /") "\r\n");
    end_expect(ends.server, GET UPGRADE);
    pass(ends.server, ends.guest, EMPTY_REPLY);
    expect_refusal(ends, "403", "no rule allows this method");

    end_expect(ask_plainly(GET "Content-Length: 3\r\n\r\nPUT").server,
               GET "Connection: close\r\nContent-Length: 3\r\n\r\nPUT");
}

static void plain_http_must_name_the_host_under_any_rule(void **state)
{
    (void)state;
    harness_configure((struct harness_settings){.allow = LIST(HOST)});
    expect_refusal(ask_plainly("GET / HTTP/1.1\r\nHost: example.org\r\n\r\n"), "403", "Host");
}

static void replies_keep_their_framing(void **state)
{
    (void)state;
    harness_configure((struct harness_settings){.allow = LIST(HOST)});

    struct ends ends = harness_connect(HOST, 80);
    pass(ends.guest, ends.server, HEAD_OF("HEAD /") "\r\n");
    pass(ends.server, ends.guest, OK "Content-Length: 5\r\n\r\n");
    pass(ends.guest, ends.server, GET "Accept-Encoding: gzip\r\n\r\n");
    pass(ends.server, ends.guest,
         "HTTP/1.1 302 \r\nLocation: //example.org/\r\nContent-Length: 0\r\n\r\n");
    pass(ends.guest, ends.server, GET "\r\n");
    end_say(ends.server, OK "\r\nto the end");
    shutdown(ends.server.fd, SHUT_WR);
    assert_string_equal(end_rest(ends.guest), OK "Connection: close\r\n\r\nto the end");

    ends = ask_plainly("GET / HTTP/1.0\r\n\r\n");
    end_expect(ends.server, "GET / HTTP/1.1\r\nHost: " HOST ":80\r\nConnection: close\r\n\r\n");
    end_say(ends.server, OK CHUNKED "2\r\nhi\r\n0\r\n\r\n");
    assert_string_equal(end_rest(ends.guest), OK "Connection: close\r\n\r\nhi");
}

static void a_server_that_closes_an_idle_connection_closes_the_guests(void **state)
{
    (void)state;
    bind_secret(VALUE);

    struct ends ends = forward_securely(GET "\r\n", GET ADDED "\r\n");
    pass(ends.server, ends.guest, EMPTY_REPLY);
    SSL_shutdown(ends.server.tls);
    assert_string_equal(end_rest(ends.guest), "");
}

static void an_early_refusal_by_the_server_reaches_the_guest(void **state)
{
    (void)state;
    harness_configure((struct harness_settings){.allow = LIST(HOST)});

    struct ends ends = harness_connect(HOST, 80);
    pass(ends.guest, ends.server, HEAD_OF("PUT /") "Content-Length: 1000\r\n\r\nsome");
    end_say(ends.server, "HTTP/1.1 413 Content Too Large\r\nContent-Length: 0\r\n\r\n");
    shutdown(ends.server.fd, SHUT_RDWR);
    assert_contains(end_rest(ends.guest), "413 Content Too Large\r\nConnection: close");
}

static long peak_kib(pid_t pid)
{
    AUTO_FREE char *path = alloc_printf("/proc/%d/status", pid);
    AUTO_BUFFER struct buffer status = {0};
    struct error err;

    assert_ok(file_read(AT_FDCWD, path, MIB, &status, &err), &err);
    return strtol(strstr(buffer_string(&status), "VmHWM:") + strlen("VmHWM:"), NULL, 10);
}

static void stream_64_mib(struct end from, struct end to)
{
    static uint8_t piece[32 * KIB];

    test_random_fill(piece, sizeof(piece));
    piece[sizeof(piece) - 1] = '\n';
    for (size_t sent = 0; sent < 64 * MIB; sent += sizeof(piece)) {
        end_write(from, (struct bytes){piece, sizeof(piece)});
        end_expect_bytes(to, (struct bytes){piece, sizeof(piece)});
    }
}

static void large_bodies_stream_after_100_continue_in_constant_memory(void **state)
{
    (void)state;
    bind_secret(VALUE);

    struct ends ends = forward_securely(
        HEAD_OF("PUT /") "Expect: 100-continue\r\nContent-Length: 67108864\r\n\r\n",
        HEAD_OF("PUT /") "Expect: 100-continue\r\n" ADDED "Content-Length: 67108864\r\n\r\n");
    pid_t pid = harness_jailed_pid();
    long before = pid ? peak_kib(pid) : 0;

    pass(ends.server, ends.guest, "HTTP/1.1 100 Continue\r\n\r\n");
    stream_64_mib(ends.guest, ends.server);
    pass(ends.server, ends.guest, OK "Content-Length: 67108864\r\n\r\n");
    stream_64_mib(ends.server, ends.guest);
    if (pid) /* the sanitizers keep what is freed */
        assert_true(peak_kib(pid) - before < 4096);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(a_secret_replaces_what_the_guest_sent_on_each_request),
        HARNESS_TEST(each_of_a_hosts_secrets_is_sent_masked_and_revocable),
        HARNESS_TEST(a_secret_can_be_bound_to_an_address),
        HARNESS_TEST(a_server_that_cannot_prove_its_name_gets_nothing),
        HARNESS_TEST(no_secret_goes_astray),
        HARNESS_TEST(a_client_that_speaks_only_http_2_is_turned_away),
        HARNESS_TEST(a_rotated_secret_is_sent_at_once_and_the_old_one_stays_masked),
        HARNESS_TEST(events_stream_at_once_and_a_split_secret_is_masked),
        HARNESS_TEST(a_reply_that_cannot_be_masked_is_withheld),
        HARNESS_TEST(websocket_messages_pass_whole_and_masked),
        HARNESS_TEST(a_clone_passes_and_a_push_is_refused_by_name),
        HARNESS_TEST(nothing_slips_past_an_http_rule),
        HARNESS_TEST(a_request_cannot_hide_behind_another),
        HARNESS_TEST(plain_http_must_name_the_host_under_any_rule),
        HARNESS_TEST(replies_keep_their_framing),
        HARNESS_TEST(a_server_that_closes_an_idle_connection_closes_the_guests),
        HARNESS_TEST(an_early_refusal_by_the_server_reaches_the_guest),
        HARNESS_TEST(large_bodies_stream_after_100_continue_in_constant_memory),
    };

    return HARNESS_RUN(tests);
}
