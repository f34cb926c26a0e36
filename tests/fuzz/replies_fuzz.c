/*
 * All that a peer says before it hangs up, to each reader of a stream that has no fuzzer of its
 * own. The first byte chooses the reader.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log_format.h"
#include "base/unix.h"
#include "broker/link.h"
#include "broker/proxy.h"
#include "client/client.h"
#include "emulator/control.h"
#include "emulator/greeting.h"
#include "emulator/relay.h"
#include "testing.h"

enum {
    MAX_SCRIPT = 32 * KIB, /* which fits in a socket */
    PATIENCE_MS = 100,     /* for a reader that answers more than the socket holds */
};

static struct bytes script;
static struct error err;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void say_script(int fd)
{
    if (fd_write_all(fd, script.data, script.size, &err) < 0)
        abort();
    shutdown(fd, SHUT_WR);
}

static void hear_proxy(struct stream *stream)
{
    proxy_read_answer(stream, &err);
}

static void hear_broker_after_dial(struct stream *stream)
{
    struct dial dial = {0};

    stream->fd = broker_link_dial(fd_take(&stream->fd), &dial, &err);
}

static void hear_broker_with_cas(struct stream *stream)
{
    AUTO(broker_free_cas) struct cas cas = {0};

    broker_link_read_cas(fd_take(&stream->fd), &cas, &err);
}

static void hear_greeting(struct stream *stream)
{
    greeting_answer(stream, &err);
}

static void hear_emulated_host(struct stream *stream)
{
    struct control control = {.stream = *stream, .asked_time_ns = 1};

    control_supervise(&control, &(struct signals){.fd = -1}, &err);
    *stream = control.stream;
}

static void check_entry(enum log_level level, const struct log_field *fields, const char *message)
{
    if (level < LOG_LEVEL_ERROR || level > LOG_LEVEL_DEBUG || strpbrk(message, "\n\x1b"))
        abort();
    for (; fields && fields->name; fields++)
        if (strpbrk(fields->name, "\n="))
            abort();
}

static void hear_inner_log(struct stream *stream)
{
    log_set_sink(check_entry);
    relay_log(stream);
}

static void play_daemon(void *listener)
{
    wait_for_fd(*(int *)listener, POLLIN, NO_DEADLINE);

    AUTO(stream_close)
    struct stream client = stream_from_fd(accept4(*(int *)listener, NULL, NULL, SOCK_NONBLOCK));
    struct error ignored;

    say_script(client.fd);
    while (stream_fill(&client, &ignored) > 0)
        continue;
}

/* A client dials its own connection. */
static void hear_daemon(bool as_events)
{
    static char *path;
    static int listener;
    struct fiber_group daemon = {0};

    if (!path)
        listener = unix_listen(path = alloc_printf("%s/sock", test_folder()), SOCK_STREAM, &err);

    struct client client = client_at(path);
    fiber_group_spawn(&daemon, play_daemon, &listener);
    if (as_events) {
        AUTO_EXCHANGE struct exchange *exchange = client_open(&client, &err, NULL, "GET /events");

        for (json_object *event; exchange && (event = exchange_read_event(exchange, &err));)
            json_object_put(event);
    } else {
        json_object_put(client_call(&client, &err, NULL, "GET /object"));
    }
    client_close(&client);
    fiber_group_wait(&daemon);
}

static void play(void *first_byte)
{
    static void (*const readers[])(struct stream *) = {
        hear_proxy,    hear_broker_after_dial, hear_broker_with_cas,
        hear_greeting, hear_emulated_host,     hear_inner_log,
    };
    size_t choice = *(const uint8_t *)first_byte % (ARRAY_SIZE(readers) + 2);
    AUTO(stream_close) struct stream stream = STREAM_CLOSED;
    AUTO_FD int peer = -1;

    if (choice >= ARRAY_SIZE(readers)) {
        hear_daemon(choice > ARRAY_SIZE(readers));
        return;
    }
    if (unix_pair(SOCK_STREAM, &stream.fd, &peer, &err) < 0)
        abort();
    stream.idle_ms = PATIENCE_MS;
    say_script(peer);
    readers[choice](&stream);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size > 0) {
        script = (struct bytes){data + 1, MIN(size - 1, MAX_SCRIPT)};
        fiber_run(play, (void *)data);
    }
    return 0;
}
