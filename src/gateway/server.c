#include "gateway/server.h"

#include "base/fd.h"
#include "gateway/admit.h"
#include "gateway/carry.h"
#include "gateway/events.h"
#include "gateway/link.h"
#include "gateway/settings.h"
#include "hutch/egress_protocol.h"

enum {
    PARTING_MS = MS_PER_S
};

static struct {
    bool is_configured;
    size_t streams;
    struct fiber_signal changed;
} gateway;

static int configure(const struct packet *request, struct error *err)
{
    AUTO_BUFFER struct buffer record = {0};
    uint64_t size;

    if (request->fd_count != 1)
        return error_set(err, ERROR_INVALID, "the settings must come as one descriptor");
    if (fd_size(request->fds[0], &size, err) < 0)
        return -1;
    if (size > GATEWAY_MAX_SETTINGS)
        return error_set(err, ERROR_TOO_LARGE,
                         "the rules, secrets and roots take more than %d bytes",
                         GATEWAY_MAX_SETTINGS);
    if (fd_pread_all(request->fds[0], buffer_reserve(&record, size), size, 0, err) < 0 ||
        settings_replace((struct bytes){record.data, size}, err) < 0)
        return -1;
    connections_review();
    gateway.is_configured = true;
    fiber_signal_raise(&gateway.changed);
    return 0;
}

static int answer_daemon(const struct packet *request, struct buffer *answer, struct error *err)
{
    if (request->type == GATEWAY_CONFIGURE)
        return configure(request, err);
    if (request->type != GATEWAY_STATUS)
        return error_set(err, ERROR_INCOMPATIBLE, "this gateway does not know request %u",
                         request->type);
    events_post_dropped();
    wire_put_u64(answer, GATEWAY_TAG_VERSION, GATEWAY_PROTOCOL_VERSION);
    wire_put_u64(answer, GATEWAY_TAG_CONNECTIONS, connections_admitted());
    return 0;
}

static void serve_daemons(void *unused)
{
    (void)unused;
    link_serve(GATEWAY_FD_LISTENER, answer_daemon);
}

static void serve_stream(void *argument)
{
    struct connection *connection = argument;

    if (admit_connection(connection))
        carry_connection(connection);
    connection_free(connection);
    gateway.streams--;
    fiber_signal_raise(&gateway.changed);
}

/* While there is none, streams wait in the channel. False if that closes meanwhile. */
static bool await_room(void)
{
    while (!gateway.is_configured ||
           gateway.streams >= settings_current()->connections + GATEWAY_MAX_WAITING)
        if (!fiber_signal_wait(&gateway.changed, clock_deadline(PARTING_MS)) &&
            poll(&(struct pollfd){.fd = GATEWAY_FD_CHANNEL}, 1, 0) > 0)
            return false;
    return true;
}

/* False once the VMM has ended. */
static bool take_stream(void)
{
    AUTO(packet_close) struct packet packet = {0};
    struct error err;

    if (packet_receive(GATEWAY_FD_CHANNEL, &packet, NO_DEADLINE, &err) < 0)
        return err.code == ERROR_INVALID; /* as when there is no descriptor left for its stream */
    if (packet.type == EGRESS_STREAM && packet.fd_count == 1 &&
        fd_set_nonblocking(packet.fds[0], &err) == 0) {
        gateway.streams++;
        fiber_spawn(serve_stream, connection_new(fd_take(&packet.fds[0])));
    }
    return true;
}

static void await_streams(void)
{
    int64_t deadline = clock_deadline(PARTING_MS);

    while (gateway.streams > 0 && fiber_signal_wait(&gateway.changed, deadline))
        continue;
}

void gateway_serve(void)
{
    fiber_spawn(serve_daemons, NULL);
    while (await_room() && take_stream())
        fiber_yield();

    await_streams(); /* the guest's last bytes may still be on their way */
    connections_cut();
    await_streams();
    events_post_dropped();
    link_flush();
}
