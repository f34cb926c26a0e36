/*
 * The input is all that a guest sends, a form feed, and all that its server sends. The server must
 * get only well-formed requests that the rule allows, and the guest must never get the secret.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/text.h"
#include "base/unix.h"
#include "gateway/exchange.h"
#include "gateway/settings.h"

#define HOST "example.com"
#define SECRET "hunter-two"

enum {
    MAX_SCRIPT = 16 * KIB /* which fits in a socket */
};

struct game {
    struct stream guest, server;
    bool is_upgraded;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void configure(void)
{
    const struct egress_secret secret = {"KEY", SECRET, .host = HOST};
    AUTO_POLICY struct egress_policy policy = {0};
    AUTO_BUFFER struct buffer record = {0};
    struct error err;
    size_t begun = wire_begin(&record, GATEWAY_SETTING_POLICY);

    if (egress_rules_add(&policy.allow, "GET,HEAD,POST " HOST " /open/*", &err) < 0)
        abort();
    egress_policy_encode(&policy, &record);
    wire_end(&record, begun);
    begun = wire_begin(&record, GATEWAY_SETTING_SECRET);
    egress_secret_encode(&secret, &record);
    wire_end(&record, begun);
    if (settings_replace(buffer_bytes(&record), &err) < 0)
        abort();
}

/* Returns the gateway's end of a stream on which the peer has said all that it will. */
static int open_peer(struct stream *peer, struct bytes said)
{
    struct error err;
    int fd;

    *peer = STREAM_CLOSED;
    if (unix_pair(SOCK_STREAM, &peer->fd, &fd, &err) < 0 ||
        stream_write(peer, said.data, said.size, &err) < 0)
        abort();
    shutdown(peer->fd, SHUT_WR);
    return fd;
}

static bool has(struct bytes text, const char *part)
{
    return text.size > 0 && memmem(text.data, text.size, part, strlen(part));
}

static void play_guest(void *argument)
{
    struct game *game = argument;
    struct error err;

    while (stream_fill(&game->guest, &err) > 0)
        continue;
    game->is_upgraded = has(stream_buffered(&game->guest), "HTTP/1.1 101 ");
    if (!game->is_upgraded && has(stream_buffered(&game->guest), SECRET))
        abort();
}

static void play_server(void *argument)
{
    struct error err;

    while (stream_fill(&((struct game *)argument)->server, &err) > 0)
        continue;
}

static void check_requests(struct game *game)
{
    AUTO(http_reader_free) struct http_reader reader;
    AUTO_BUFFER struct buffer bodies = {0};
    const struct http_head *head = &reader.head;
    struct error err;

    http_reader_init(&reader, &game->server, HTTP_READ_REQUESTS);
    while (http_read_head(&reader, &err) == 0) {
        if (!text_starts_with(head->target, "/open/") ||
            text_starts_with(head->target, "/open/../") || !strstr("GET HEAD POST", head->method) ||
            !text_starts_with(http_header(head, "Host"), HOST))
            abort();
        if (head->upgrade && game->is_upgraded)
            return;
        if (http_read_all(&reader, MAX_SCRIPT, &bodies, &err) < 0)
            break;
    }
    if (err.code == ERROR_INVALID)
        abort();
}

static void play(void *argument)
{
    struct bytes input = *(struct bytes *)argument;
    const uint8_t *split = memchr(input.data, '\f', input.size);
    struct fiber_group peers = {0};
    struct game game = {0};
    struct error err;

    if (!split)
        return;

    size_t asked = (size_t)(split - input.data);
    struct connection *connection =
        connection_new(open_peer(&game.guest, (struct bytes){input.data, asked}));
    connection_attach(connection,
                      open_peer(&game.server, (struct bytes){split + 1, input.size - asked - 1}));
    egress_target_set(&connection->target, HOST, 80, &err);
    connection->is_reported = true; /* no daemon would take the event */
    fiber_group_spawn(&peers, play_guest, &game);
    fiber_group_spawn(&peers, play_server, &game);
    exchange_serve(connection);
    connection_free(connection);
    fiber_group_wait(&peers);
    check_requests(&game);
    stream_close(&game.guest);
    stream_close(&game.server);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (settings_current()->secret_count == 0)
        configure();
    if (size > 0 && size <= MAX_SCRIPT)
        fiber_run(play, &(struct bytes){data, size});
    return 0;
}
