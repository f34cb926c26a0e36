#include "gateway/link.h"

#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fiber.h"
#include "hutch/gateway_protocol.h"

enum {
    MAX_QUEUED_EVENTS = 1024,
    MAX_QUEUED = MAX_QUEUED_EVENTS + 2 * GATEWAY_MAX_CONNECTIONS,
    AWAY_MS = 15 * MS_PER_S, /* long enough for a daemon to restart */
    CALL_MS = 120 * MS_PER_S,
    FLUSH_MS = 2 * MS_PER_S,
};

struct message {
    uint16_t type;
    struct buffer fields;
    TAILQ_ENTRY(message) link;
};

struct call {
    uint64_t id;
    struct packet *answer;
    bool answered;
    struct fiber_signal settled;
    LIST_ENTRY(call) link;
};

static struct {
    int fd;
    bool connected;
    link_handler *handler;
    struct fiber_group fibers;
    struct fiber_signal changed; /* `connected`, or the queue has emptied */
    struct fiber_signal posted;
    TAILQ_HEAD(, message) queue;
    size_t queued;
    LIST_HEAD(, call) calls;
    uint64_t last_id;
} peer = {.fd = -1, .queue = TAILQ_HEAD_INITIALIZER(peer.queue)};

static struct buffer *post(uint16_t type, struct bytes fields)
{
    struct message *message = NEW(struct message);

    message->type = type;
    buffer_append(&message->fields, fields.data, fields.size);
    TAILQ_INSERT_TAIL(&peer.queue, message, link);
    peer.queued++;
    fiber_signal_raise(&peer.posted);
    return &message->fields;
}

static void discard(struct message *message)
{
    TAILQ_REMOVE(&peer.queue, message, link);
    buffer_free(&message->fields);
    free(message);
    if (--peer.queued == 0)
        fiber_signal_raise(&peer.changed);
}

static void disconnect(void)
{
    struct call *call;

    peer.connected = false;
    shutdown(peer.fd, SHUT_RDWR);
    LIST_FOREACH (call, &peer.calls, link) {
        fiber_signal_raise(&call->settled);
    }
    fiber_signal_raise(&peer.posted);
    fiber_signal_raise(&peer.changed);
}

static void send_queue(void *unused)
{
    struct error err;

    (void)unused;
    while (peer.connected) {
        struct message *message = TAILQ_FIRST(&peer.queue);

        if (!message)
            fiber_signal_wait(&peer.posted, NO_DEADLINE);
        else if (packet_send(peer.fd, message->type, buffer_bytes(&message->fields), NULL, 0,
                             NO_DEADLINE, &err) == 0 ||
                 err.code == ERROR_TOO_LARGE)
            discard(message);
        else
            disconnect();
    }
}

/* Moves the packet to the call that waits for it, if one still does. */
static void deliver(struct packet *packet)
{
    uint64_t id = wire_u64(packet->value, GATEWAY_TAG_ID, 0);
    struct call *call;

    LIST_FOREACH (call, &peer.calls, link) {
        if (call->id != id || call->answered)
            continue;
        *call->answer = *packet;
        call->answer->value.data = call->answer->storage + WIRE_HEADER_SIZE;
        packet->fd_count = 0;
        call->answered = true;
        fiber_signal_raise(&call->settled);
    }
}

static void serve_request(const struct packet *request)
{
    AUTO_BUFFER struct buffer fields = {0};
    struct error err;
    bool failed = peer.handler(request, &fields, &err) < 0;

    if (failed) {
        wire_put_u64(&fields, GATEWAY_TAG_ERROR_CODE, err.code);
        wire_put_string(&fields, GATEWAY_TAG_ERROR_MESSAGE, err.message);
    }
    wire_put_u64(&fields, GATEWAY_TAG_ID, wire_u64(request->value, GATEWAY_TAG_ID, 0));
    post(failed ? GATEWAY_FAILED : GATEWAY_DONE, buffer_bytes(&fields));
}

static void receive_packets(void *unused)
{
    struct packet packet;
    struct error err;

    (void)unused;
    while (packet_receive(peer.fd, &packet, NO_DEADLINE, &err) == 0) {
        if (packet.type == GATEWAY_DONE || packet.type == GATEWAY_FAILED)
            deliver(&packet);
        else
            serve_request(&packet);
        packet_close(&packet);
    }
    disconnect();
}

static void replace_daemon(int fd)
{
    if (peer.connected)
        disconnect();
    fiber_group_wait(&peer.fibers);
    fd_close(&peer.fd);
    for (struct message *message = TAILQ_FIRST(&peer.queue), *next; message; message = next) {
        next = TAILQ_NEXT(message, link);
        if (message->type != GATEWAY_EVENT)
            discard(message);
    }
    peer.fd = fd;
    peer.connected = true;
    fiber_group_spawn(&peer.fibers, receive_packets, NULL);
    fiber_group_spawn(&peer.fibers, send_queue, NULL);
    fiber_signal_raise(&peer.changed);
}

void link_serve(int listener, link_handler *handler)
{
    peer.handler = handler;
    while (wait_for_fd(listener, POLLIN, NO_DEADLINE)) {
        int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd >= 0)
            replace_daemon(fd);
    }
}

static bool await_daemon(void)
{
    int64_t deadline = clock_deadline(AWAY_MS);

    while (!peer.connected && fiber_signal_wait(&peer.changed, deadline))
        continue;
    return peer.connected && peer.queued < MAX_QUEUED;
}

static int read_answer(const struct packet *packet, struct error *err)
{
    const char *message = wire_string(packet->value, GATEWAY_TAG_ERROR_MESSAGE);

    if (packet->type == GATEWAY_DONE)
        return 0;
    return error_set(err,
                     error_code_from_number(wire_u64(packet->value, GATEWAY_TAG_ERROR_CODE, 0)),
                     "%s", message ? message : "the daemon gave no reason");
}

int link_call(uint16_t type, struct bytes fields, struct packet *answer, struct error *err)
{
    int64_t deadline = clock_deadline(CALL_MS);

    *answer = (struct packet){0};
    while (clock_now_ms() < deadline && await_daemon()) {
        struct call call = {.id = ++peer.last_id, .answer = answer};

        wire_put_u64(post(type, fields), GATEWAY_TAG_ID, call.id);
        LIST_INSERT_HEAD(&peer.calls, &call, link);
        fiber_signal_wait(&call.settled, deadline);
        LIST_REMOVE(&call, link);
        if (call.answered)
            return read_answer(answer, err);
    }
    return error_set(err, ERROR_UNAVAILABLE, "the daemon does not answer");
}

bool link_post_event(struct bytes fields)
{
    return peer.queued < MAX_QUEUED_EVENTS && post(GATEWAY_EVENT, fields);
}

void link_flush(void)
{
    int64_t deadline = clock_deadline(FLUSH_MS);

    while (peer.connected && peer.queued > 0 && fiber_signal_wait(&peer.changed, deadline))
        continue;
}
