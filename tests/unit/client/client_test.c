/* The client against a daemon that is a script of canned replies, and the search for a daemon. */
#include "testing.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/unix.h"
#include "client/lease.h"
#include "client/location.h"
#include "http/reader.h"
#include "http/writer.h"

/* A reply with a status of 0 is a stream that breaks off. */
struct reply {
    int status;
    const char *body;
};

struct script {
    const struct reply *replies;
    void (*act)(struct client *client);
    int listener_fd;
};

static struct buffer requests; /* a line for each, and "+" for each new connection */
static struct error err;

static void answer(struct stream *stream, struct reply reply)
{
    AUTO(http_writer_free) struct http_writer writer = {.stream = stream};
    struct error ignored;

    http_start_response(&writer, reply.status ? reply.status : 200);
    http_begin_body(&writer, HTTP_CHUNKED);
    for (const char *at = reply.body; *at; at += strnlen(at, 5))
        http_write(&writer, at, strnlen(at, 5), &ignored);
    if (reply.status)
        http_end_body(&writer, &ignored);
    else
        shutdown(stream->fd, SHUT_RDWR);
}

static void serve(void *argument)
{
    struct script *script = argument;
    struct error ignored;

    while (script->replies->body && wait_for_fd(script->listener_fd, POLLIN, NO_DEADLINE)) {
        AUTO(stream_close)
        struct stream stream =
            stream_from_fd(accept4(script->listener_fd, NULL, NULL, SOCK_NONBLOCK));
        AUTO(http_reader_free) struct http_reader reader;

        buffer_printf(&requests, "+");
        http_reader_init(&reader, &stream, HTTP_READ_REQUESTS);
        while (script->replies->body && http_read_head(&reader, &ignored) == 0) {
            buffer_printf(&requests, "%s %s", reader.head.method, reader.head.target);
            http_read_all(&reader, MIB, &requests, &ignored);
            buffer_printf(&requests, "\n");
            answer(&stream, *script->replies++);
        }
    }
}

static void play(void *argument)
{
    struct script *script = argument;
    AUTO_FREE char *path = alloc_printf("%s/socket", test_folder());
    AUTO(client_close) struct client client = client_at(path);
    struct fiber_group server = {0};

    assert_ok(script->listener_fd = unix_listen(path, SOCK_STREAM, &err), &err);
    fiber_group_spawn(&server, serve, script);
    script->act(&client);
    fiber_group_wait(&server);
    fd_close(&script->listener_fd);
}

#define PLAY(act, expected, ...)                                                                   \
    do {                                                                                           \
        requests.size = 0;                                                                         \
        fiber_run(play, &(struct script){(const struct reply[]){__VA_ARGS__, {0}}, act, -1});      \
        assert_string_equal(buffer_string(&requests), expected);                                   \
    } while (0)

static void call_with_awkward_text(struct client *client)
{
    const char *absent = getenv("A VARIABLE THAT IS NOT SET");
    AUTO_JSON json_object *reply = client_call(client, &err, NULL, "GET /s/%s/p/%lld?a=%s&b=%s&c=1",
                                               "../x y\r\n", 7LL, absent, "&=\xff");

    assert_int_equal(json_get_int(reply, "n"), 1);
    assert_null(client_call(client, &err, reply, "PUT /s"));
    assert_error(&err, ERROR_NOT_FOUND, "no such thing");
}

static void text_stays_text_in_a_route_and_errors_are_the_daemons(void **state)
{
    (void)state;
    PLAY(call_with_awkward_text, "+GET /s/..%2Fx%20y%0D%0A/p/7?b=%26%3D%FF&c=1\nPUT /s{\"n\":1}\n",
         {200, "{\"n\":1}"},
         {404, "{\"error\":{\"code\":\"not_found\",\"message\":\"no such thing\"}}"});
}

static void list_all(struct client *client)
{
    AUTO_JSON json_object *all = client_list(client, &err, "items", "GET /items?kind=%s", "k");

    assert_string_equal(json_text(all), "[1,2,3]");
}

static void a_list_is_read_to_its_last_page(void **state)
{
    (void)state;
    PLAY(list_all, "+GET /items?kind=k\nGET /items?kind=k&after=a\nGET /items?kind=k&after=b\n",
         {200, "{\"items\":[1],\"next\":\"a\"}"}, {200, "{\"items\":[2],\"next\":\"b\"}"},
         {200, "{\"items\":[3],\"next\":null}"});
}

static void read_until_failure(struct client *client)
{
    AUTO_EXCHANGE struct exchange *stream = client_open(client, &err, NULL, "GET /stream");
    AUTO_JSON json_object *first = exchange_read_event(stream, &err);

    assert_true(event_is(first, "first"));
    assert_null(exchange_read_event(stream, &err));
}

static void a_stream_that_fails_or_breaks_off_is_an_error(void **state)
{
    (void)state;
    PLAY(read_until_failure, "+GET /stream\n", {0, "{\"type\":\"first\"}\n{\"type\":\"sec"});
    assert_error(&err, ERROR_CLOSED, "before it was done");
    PLAY(read_until_failure, "+GET /stream\n",
         {200,
          "{\"type\":\"first\"}\n"
          "{\"type\":\"error\",\"error\":{\"code\":\"sandbox_crashed\",\"message\":\"panic\"}}\n"});
    assert_error(&err, ERROR_CRASHED, "panic");
}

static void hold_lease_through_a_restart(struct client *client)
{
    AUTO(lease_release) struct lease lease = {0};

    assert_ok(lease_take(&lease, client, &err), &err);
    while (!strstr(buffer_string(&requests), "\"id\""))
        fiber_yield();
}

static void a_lease_is_taken_up_again_under_its_id(void **state)
{
    const struct reply granted = {0, "{\"type\":\"lease\",\"id\":\"abc\"}\n"};

    (void)state;
    PLAY(hold_lease_through_a_restart, "+POST /v1/leases{}\n+POST /v1/leases{\"id\":\"abc\"}\n",
         granted, granted);
}

static void assert_found(const char *operator_socket, enum location_kind kind, const char *path)
{
    AUTO(location_free) struct location location;

    assert_ok(location_find(&location, operator_socket, &err), &err);
    assert_int_equal(location.kind, kind);
    assert_string_equal(location.socket_path, path);
}

static void daemons_are_looked_for_in_order(void **state)
{
    AUTO_FREE char *operator_socket = alloc_printf("%s/hutch.sock", test_folder());

    (void)state;
    setenv("HUTCH_SOCKET", "", 1);
    unsetenv("HUTCH_HOME");
    setenv("XDG_STATE_HOME", "/state", 1);
    assert_found(operator_socket, LOCATION_OWN, "/state/hutch/hutch.sock");
    assert_ok(file_write(AT_FDCWD, operator_socket, (struct bytes){0}, 0600, &err), &err);
    assert_found(operator_socket, LOCATION_OPERATOR, operator_socket);
    setenv("HUTCH_HOME", "/mine", 1);
    assert_found(operator_socket, LOCATION_OWN, "/mine/hutch.sock");
    setenv("HUTCH_SOCKET", "/named", 1);
    assert_found(operator_socket, LOCATION_NAMED, "/named");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_stays_text_in_a_route_and_errors_are_the_daemons),
        cmocka_unit_test(a_list_is_read_to_its_last_page),
        cmocka_unit_test(a_stream_that_fails_or_breaks_off_is_an_error),
        cmocka_unit_test(a_lease_is_taken_up_again_under_its_id),
        cmocka_unit_test(daemons_are_looked_for_in_order),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
