/* Plays a hostile emulated host against the outer side's multiplexer, which must always wind up. */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fiber.h"
#include "base/unix.h"
#include "emulator/mux.h"

enum {
    MAX_SOCKETS = 16,
    STEP_SIZE = 3,
    CHANNEL_IDS = 8,
};

/* A step is three bytes: an action, a channel or socket, and an amount. */
enum action {
    ACTION_RAW_BYTES, /* the frame types, from 1 up, are actions too */
    ACTION_OPEN = MUX_CLOSE + 1,
    ACTION_WRITE,
    ACTION_READ,
    ACTION_SHUT_DOWN,
    ACTION_READ_LINK,
    ACTION_COUNT,
};

struct game {
    struct bytes input;
    struct stream link;
    struct mux *mux;
    int peer;
    int sockets[MAX_SOCKETS];
    size_t socket_count;
};

static uint8_t scratch[MUX_WINDOW];

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int add_socket(void *context, struct bytes request)
{
    struct game *game = context;
    struct error err;
    int fd = -1;

    if (request.size == 0 && game->socket_count < MAX_SOCKETS &&
        unix_pair(SOCK_STREAM, &game->sockets[game->socket_count], &fd, &err) == 0)
        game->socket_count++;
    return fd;
}

static void run_mux(void *argument)
{
    struct error err;

    mux_run(argument, &err);
    mux_close(argument);
}

static void send_frame(const struct game *game, uint8_t type, uint64_t id, uint32_t amount)
{
    AUTO_BUFFER struct buffer frame = {0};
    size_t begun = wire_begin(&frame, type);

    if (type == MUX_CREDIT)
        buffer_append(&frame, &amount, sizeof(amount));
    else
        buffer_append(&frame, scratch, amount / 2);
    buffer_append(&frame, &id, sizeof(id));
    wire_end(&frame, begun);
    send(game->peer, frame.data, frame.size, MSG_NOSIGNAL);
}

static void play_step(struct game *game, const uint8_t *step)
{
    const uint8_t action = step[0] % ACTION_COUNT;
    const uint32_t amount = (uint32_t)step[2] * step[2];
    int fd = game->socket_count > 0 ? game->sockets[step[1] % game->socket_count] : -1;

    if (action == ACTION_RAW_BYTES)
        send(game->peer, step + 1, STEP_SIZE - 1, MSG_NOSIGNAL);
    else if (action <= MUX_CLOSE)
        send_frame(game, action, step[1] % CHANNEL_IDS, amount);
    else if (action == ACTION_WRITE)
        send(fd, scratch, amount, MSG_NOSIGNAL);
    else if (action == ACTION_READ || action == ACTION_READ_LINK)
        recv(action == ACTION_READ ? fd : game->peer, scratch, sizeof(scratch), 0);
    else if (action == ACTION_SHUT_DOWN)
        shutdown(fd, step[2] % (SHUT_RDWR + 1));
    else if ((fd = add_socket(game, (struct bytes){0})) >= 0)
        mux_open(game->mux, (struct bytes){0}, fd);
}

static void play(void *argument)
{
    struct game *game = argument;
    struct fiber_group running = {0};
    struct error err;

    if (unix_pair(SOCK_STREAM, &game->link.fd, &game->peer, &err) < 0)
        abort();
    game->mux = mux_new(&game->link, MUX_OUTER, add_socket, game, &err);
    fiber_group_spawn(&running, run_mux, game->mux);
    for (size_t at = 0; at + STEP_SIZE <= game->input.size && running.running; at += STEP_SIZE) {
        play_step(game, game->input.data + at);
        fiber_yield();
    }
    fd_close(&game->peer);
    fiber_group_wait(&running);
    mux_free(game->mux);
    stream_close(&game->link);
    while (game->socket_count > 0)
        close(game->sockets[--game->socket_count]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct game game = {.input = {data, size}, .link = STREAM_CLOSED};

    fiber_run(play, &game);
    return 0;
}
