#include "daemon/api/stage.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/unix.h"
#include "daemon/api/server.h"
#include "daemon/machine/machine.h"
#include "http/reader.h"
#include "testing.h"

enum {
    PATIENCE_MS = 60 * 1000
};

struct stage stage;

static const struct route *const tables[] = {process_routes, file_routes, code_routes,
                                             port_routes,    diff_routes, NULL};
static struct sandbox sandbox;
static struct machine machine;
static struct fiber_group guest_side;
static struct stage_reply reply;
static int vmm_fd;

static int *boxed(int fd)
{
    int *box = NEW(int);

    *box = fd;
    return box;
}

static void play_agent(void *argument)
{
    AUTO_FREE int *fd = argument;
    AUTO(stream_close) struct stream daemon = stream_from_fd(*fd);
    struct wire_field frame;
    struct error err;

    while (stream_read_frame(&daemon, AGENT_MAX_FRAME, &frame, &err) == 0)
        if (frame.tag == AGENT_WAKE)
            stage_say(&daemon, AGENT_DONE, NULL);
        else
            stage.agent(&daemon, &frame);
}

static void play_vmm(void *unused)
{
    struct packet packet;
    struct error err;

    (void)unused;
    while (packet_receive(vmm_fd, &packet, NO_DEADLINE, &err) == 0) {
        if (packet.type == VMM_CONNECT)
            fiber_group_spawn(&guest_side, play_agent, boxed(fd_take(&packet.fds[0])));
        packet_close(&packet);
    }
}

void stage_open(void)
{
    struct daemon *daemon = &stage.daemon;
    struct error err;

    *daemon = (struct daemon){.config = &stage.config};
    daemon->outside.config = &stage.config;
    TAILQ_INIT(&daemon->sandboxes);
    stage.share_folder = test_folder();
    daemon->store = store_open(test_folder(), stage.share_folder, &err);
    assert_ok(daemon->store ? 0 : -1, &err);
    stage.service = (struct service){daemon, tables, PATIENCE_MS, PATIENCE_MS, PATIENCE_MS};

    machine = (struct machine){
        .daemon = daemon, .id = id_new(), .idle_connection = -1, .pidfd = -1, .references = 1};
    assert_ok(unix_pair(SOCK_SEQPACKET, &machine.control, &vmm_fd, &err), &err);
    sandbox = (struct sandbox){
        .daemon = daemon,
        .id = id_new(),
        .owner = geteuid(),
        .settings.name = "box",
        .image = json_tokener_parse("{\"config\": {\"WorkingDir\": \"/workspace\"}}"),
        .state = SANDBOX_RUNNING,
        .machine = &machine,
        .references = 1,
    };
    TAILQ_INSERT_TAIL(&daemon->sandboxes, &sandbox, link);
    fiber_group_spawn(&guest_side, play_vmm, NULL);
}

void stage_close(void)
{
    fiber_group_wait(&stage.served);
    fd_close(&machine.idle_connection);
    fd_close(&machine.control);
    fiber_group_wait(&guest_side);
    fd_close(&vmm_fd);
    fiber_group_wait(&stage.daemon.chores);
    ledgers_free(&stage.daemon.ledgers);
    json_cleanup(&sandbox.trail.seen);
    json_cleanup(&sandbox.image);
    store_close(stage.daemon.store);
    buffer_free(&reply.body);
    if (sandbox.references != 1 || sandbox.users != 0 || machine.references != 1)
        abort();
}

static void serve(void *argument)
{
    AUTO_FREE int *fd = argument;

    connection_serve(&stage.service, *fd);
}

struct stream stage_connect(void)
{
    struct stream client = STREAM_CLOSED;
    struct error err;
    int served;

    assert_ok(unix_pair(SOCK_STREAM, &client.fd, &served, &err), &err);
    fiber_group_spawn(&stage.served, serve, boxed(served));
    client.idle_ms = PATIENCE_MS;
    return client;
}

struct stage_reply *stage_read_reply(struct stream *client)
{
    AUTO(http_reader_free) struct http_reader reader = {0};
    struct error err;

    buffer_free(&reply.body);
    reply = (struct stage_reply){0};
    http_reader_init(&reader, client, HTTP_READ_RESPONSES);
    if (http_read_head(&reader, &err) < 0)
        return &reply;

    const char *type = http_header(&reader.head, "Content-Type");
    reply.status = reader.head.status;
    reply.keep_alive = reader.head.keep_alive;
    reply.is_json = type && strstr(type, "json");
    reply.complete = http_read_all(&reader, GIB, &reply.body, &err) == 0;
    buffer_string(&reply.body);
    return &reply;
}

struct stage_reply *stage_send_raw(struct bytes request)
{
    AUTO(stream_close) struct stream client = stage_connect();
    struct error err;

    assert_ok(stream_write(&client, request.data, request.size, &err), &err);
    shutdown(client.fd, SHUT_WR);
    return stage_read_reply(&client);
}

void stage_send(struct stream *client, const char *method, const char *route, const char *body)
{
    AUTO_FREE char *request =
        alloc_printf("%s /v1/sandboxes/box/%s HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s", method,
                     route, strlen(body), body);
    struct error err;

    assert_ok(stream_write(client, request, strlen(request), &err), &err);
}

struct stage_reply *stage_request(const char *method, const char *route, const char *body)
{
    AUTO(stream_close) struct stream client = stage_connect();

    stage_send(&client, method, route, body);
    return stage_read_reply(&client);
}

bool stage_say_bytes(struct stream *daemon, enum agent_message type, struct bytes value)
{
    struct error err;

    return stream_write_frame(daemon, type, value, &err) == 0;
}

bool stage_say(struct stream *daemon, enum agent_message type, struct buffer *record)
{
    bool heard = stage_say_bytes(daemon, type, record ? buffer_bytes(record) : (struct bytes){0});

    if (record)
        buffer_free(record);
    return heard;
}

char *stage_expect(struct stage_reply *given, int status, const char *text)
{
    char *body = buffer_string(&given->body);

    if (given->status != status || !strstr(body, text))
        fail_msg("expected %d with %s, got %d: %.2000s", status, text, given->status, body);
    return body;
}
