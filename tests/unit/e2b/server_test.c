/* The server's conversations, in front of a fake daemon that has one sandbox and one template. */
#include "in_fiber.h"

#include <arpa/inet.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/unix.h"
#include "e2b/call.h"
#include "e2b/keys.h"

#define ID "abcdefabcdefabcdefab"
#define SANDBOX "/v1/sandboxes/" ID
#define WITH_KEY " HTTP/1.1\r\nHost: x\r\nX-API-Key: key\r\nConnection: close\r\n"
#define TO_PORT "GET / HTTP/1.1\r\nHost: 80-" ID ".localhost\r\n"

static struct error err;
static struct e2b_server server = {.key = "key"};

static struct fake {
    const char *state;
    int64_t ttl_s;
    json_object *labels;
    struct buffer log;
    size_t connections;
    const char *held; /* a request with this in its target is not answered yet */
    struct fiber_signal changed;
} fake;

static struct fiber_group fibers;

static bool daemon_got(const char *text)
{
    return strstr(buffer_string(&fake.log), text) != NULL;
}

static json_object *answer(const struct http_head *head, json_object *body)
{
    if (text_starts_with(head->target, "/v1/checkpoints?"))
        return json_tokener_parse(
            "{\"checkpoints\":[{\"id\":\"c\",\"name\":\"e2b.s01234567.mine.default\"}]}");
    if (text_starts_with(head->target, "/v1/sandboxes?"))
        return json_tokener_parse("{\"sandboxes\":[]}");
    if (strstr(head->target, "/hibernate"))
        fake.state = "hibernated";
    if (strstr(head->target, "/ports/") || strstr(head->target, "/resume"))
        fake.state = "running";
    if (strcmp(head->method, "PATCH") == 0) {
        fake.ttl_s = json_get_int(body, "ttl_s");
        json_merge(fake.labels, json_get(body, "labels", json_type_object));
    }

    json_object *view = json_object_new_object();
    json_put_string(view, "id", ID);
    json_put_string(view, "state", fake.state);
    json_put(view, "labels", json_object_get(fake.labels));
    json_put_seconds(view, "ttl_s", fake.ttl_s * MS_PER_S);
    if (fake.ttl_s)
        json_put_time(view, "expires_at", clock_wall_ms() + fake.ttl_s * MS_PER_S);
    return view;
}

static void serve_as_daemon(void *fd)
{
    AUTO(stream_close) struct stream stream = stream_from_fd((int)(intptr_t)fd);
    AUTO(http_reader_free) struct http_reader reader;
    struct error ignored;

    http_reader_init(&reader, &stream, HTTP_READ_REQUESTS);
    for (fake.connections++; http_read_head(&reader, &ignored) == 0;) {
        AUTO(http_writer_free) struct http_writer writer = {.stream = &stream};
        AUTO_BUFFER struct buffer text = {0};

        assert_ok(http_read_all(&reader, KIB, &text, &err), &err);
        buffer_printf(&fake.log, "%s %s\n", reader.head.method, reader.head.target);
        fiber_signal_raise(&fake.changed);
        while (fake.held && strstr(reader.head.target, fake.held))
            fiber_signal_wait(&fake.changed, NO_DEADLINE);

        AUTO_JSON json_object *body = json_tokener_parse(buffer_string(&text));
        AUTO_JSON json_object *reply = answer(&reader.head, body);
        http_start_response(&writer, strstr(reader.head.target, "/ports/") ? 409 : 200);
        http_send(&writer, bytes_of_string(json_text(reply)), &ignored);
    }
    fake.connections--;
    fiber_signal_raise(&fake.changed);
}

static void accept_as_daemon(void *listener)
{
    for (int fd; wait_for_fd(*(int *)listener, POLLIN, NO_DEADLINE) &&
                 (fd = accept4(*(int *)listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;)
        fiber_group_spawn(&fibers, serve_as_daemon, (void *)(intptr_t)fd);
}

static void set_up_and_run(void *test)
{
    AUTO_FREE char *path = alloc_printf("%s/daemon", test_folder());
    AUTO_FD int listener = unix_listen(path, SOCK_STREAM, &err);

    fake = (struct fake){"running", 60, json_object_new_object(), .held = NULL};
    json_put_string(fake.labels, E2B_LABEL, "{\"timeout_s\":1000}");
    server.socket_path = path;
    server.port = 0;
    assert_ok(e2b_server_listen(&server, &err), &err);
    fiber_group_spawn(&fibers, accept_as_daemon, &listener);
    ((void (*)(void))test)();
    shutdown(listener, SHUT_RDWR);
    fiber_group_wait(&fibers);
    fd_close(&server.listener_fd);
    json_cleanup(&fake.labels);
    buffer_free(&fake.log);
}

static void connect_by_tcp(int *client, int *accepted)
{
    struct sockaddr_in address = {AF_INET, htons(server.port), {htonl(INADDR_LOOPBACK)}, {0}};

    *client = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(*client, (struct sockaddr *)&address, sizeof(address)), 0);
    assert_ok(fd_set_nonblocking(*client, &err), &err);
    assert_true(wait_for_fd(server.listener_fd, POLLIN, NO_DEADLINE));
    *accepted = accept4(server.listener_fd, NULL, NULL, SOCK_NONBLOCK);
}

static void converse(void *fd)
{
    e2b_server_converse(&server, (int)(intptr_t)fd);
}

/* The user of a connection that is not TCP is unknown, and so another. */
static int ask(bool as_owner, const char *request)
{
    int client = -1, accepted = -1;

    if (as_owner)
        connect_by_tcp(&client, &accepted);
    else
        assert_ok(unix_pair(SOCK_STREAM, &client, &accepted, &err), &err);
    assert_ok(fd_write_all(client, request, strlen(request), &err), &err);
    fiber_group_spawn(&fibers, converse, (void *)(intptr_t)accepted);
    return client;
}

/* The server must end the connection after its reply. */
static void expect(int fd, const char *text)
{
    AUTO(stream_close) struct stream stream = stream_from_fd(fd);
    ssize_t got;

    stream.deadline = clock_deadline(20 * MS_PER_S);
    while ((got = stream_fill(&stream, &err)) > 0)
        ;
    assert_ok(got, &err);

    AUTO_FREE char *reply =
        alloc_printf("%.*s", (int)stream_buffered(&stream).size, stream_buffered(&stream).data);
    if (!strstr(reply, text))
        fail_msg("\"%s\" is not in: %s", text, reply);
}

static int ask_and_hold(const char *request, const char *held)
{
    int fd = ask(true, request);

    for (fake.held = held; !daemon_got(held);)
        assert_true(fiber_signal_wait(&fake.changed, clock_deadline(20 * MS_PER_S)));
    return fd;
}

static void let_go(void)
{
    fake.held = NULL;
    fiber_signal_raise(&fake.changed);
}

static bool is_own(int fd)
{
    AUTO(e2b_peer_release) struct e2b_peer peer = {0};

    return e2b_peer_admit(&peer, fd) && peer.is_own;
}

static void a_peer_is_known_by_its_open_socket(void)
{
    AUTO_FD int client = -1, accepted = -1;

    connect_by_tcp(&client, &accepted);
    assert_true(is_own(accepted));
    if (geteuid() == 0) {
        assert_int_equal(fchown(client, 1, 1), 0);
        assert_false(is_own(accepted));
        assert_int_equal(fchown(client, 0, 0), 0);
    }
    fd_close(&client);
    assert_false(is_own(accepted));
}

static void another_user_needs_a_token_for_a_port(void)
{
    AUTO_FREE char *with_token = alloc_printf(TO_PORT "E2B-Traffic-Access-Token: %s\r\n\r\n",
                                              e2b_token_for("key", E2B_TOKEN_TRAFFIC, ID).text);

    expect(ask(false, TO_PORT "\r\n"), " 401 ");
    assert_int_equal(fake.log.size, 0);
    expect(ask(false, with_token), "port is not open");
    expect(ask(true, TO_PORT "\r\n"), "port is not open");
}

static void a_client_without_a_key_keeps_no_connection(void)
{
    AUTO_FD int lingering = ask(false, "GET /files?signature=x HTTP/1.1\r\nHost: x\r\n\r\n");

    expect(dup(lingering), " 401 ");
    assert_true(daemon_got("GET /v1/sandboxes?"));
    while (fake.connections > 0)
        assert_true(fiber_signal_wait(&fake.changed, clock_deadline(20 * MS_PER_S)));
    expect(ask(true, "GET / HTTP/1.1\r\nE2b-Sandbox-Id: gone\r\nE2b-Sandbox-Port: 80\r\n\r\n"),
           " 502 ");
}

static void strangers_are_limited_and_the_owner_is_not(void)
{
    struct e2b_peer peers[E2B_MAX_STRANGERS] = {0}, extra = {0};

    for (size_t i = 0; i < ARRAY_SIZE(peers); i++)
        assert_true(e2b_peer_admit(&peers[i], -1));
    assert_false(e2b_peer_admit(&extra, -1));
    expect(ask(true, TO_PORT "\r\n"), "port is not open");
    e2b_peer_prove(&peers[0]);
    expect(ask(false, TO_PORT "\r\n"), " 401 ");
    for (size_t i = 0; i < ARRAY_SIZE(peers); i++)
        e2b_peer_release(&peers[i]);
}

static void a_request_during_a_pause_waits_for_it(void)
{
    int pausing = ask_and_hold("POST /sandboxes/" ID "/pause" WITH_KEY "\r\n", "/hibernate");
    int visiting = ask(true, TO_PORT "\r\n");

    assert_false(wait_for_fd(visiting, POLLIN, clock_deadline(50)));
    let_go();
    expect(pausing, " 204 ");
    expect(visiting, "it is paused");
    assert_false(daemon_got("/ports/"));
}

static void a_request_from_before_a_pause_does_not_undo_it(void)
{
    int visiting = ask_and_hold(TO_PORT "\r\n", "/ports/");

    expect(ask(true, "POST /sandboxes/" ID "/pause" WITH_KEY "\r\n"), " 204 ");
    let_go();
    expect(visiting, " 502 ");
    assert_string_equal(fake.state, "hibernated");
    assert_int_equal(fake.ttl_s, 0);
}

static int64_t ttl_after_sweep(const char *state)
{
    AUTO(client_close) struct client client = client_at(server.socket_path);
    AUTO_BOX struct e2b_box box = {0};

    fake.state = state;
    assert_ok(e2b_box_find(&box, &client, ID, &err), &err);
    e2b_box_restore_timeout(&box, &client);
    return fake.ttl_s;
}

static void only_a_sandbox_woken_from_a_pause_gets_its_timeout_back(void)
{
    fake.ttl_s = 0;
    assert_int_equal(ttl_after_sweep("running"), 0);
    expect(ask(true, "POST /sandboxes/" ID "/pause" WITH_KEY "\r\n"), " 204 ");
    assert_int_equal(ttl_after_sweep("hibernated"), 0);
    assert_int_equal(ttl_after_sweep("running"), 1000);
}

static void tags_are_saved_from_a_paused_copy(void)
{
    expect(ask(true, "POST /templates/tags" WITH_KEY "Content-Length: 34\r\n\r\n"
                     "{\"target\":\"mine\",\"tags\":[\"a\",\"b\"]}"),
           " 201 ");
    assert_true(
        daemon_got("POST /v1/sandboxes\nPOST " SANDBOX "/pause\nPOST " SANDBOX "/checkpoints\n"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FIBER(a_peer_is_known_by_its_open_socket),
        IN_FIBER(another_user_needs_a_token_for_a_port),
        IN_FIBER(a_client_without_a_key_keeps_no_connection),
        IN_FIBER(strangers_are_limited_and_the_owner_is_not),
        IN_FIBER(a_request_during_a_pause_waits_for_it),
        IN_FIBER(a_request_from_before_a_pause_does_not_undo_it),
        IN_FIBER(only_a_sandbox_woken_from_a_pause_gets_its_timeout_back),
        IN_FIBER(tags_are_saved_from_a_paused_copy),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
