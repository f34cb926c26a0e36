#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fiber.h"
#include "base/log.h"
#include "base/unix.h"
#include "emulator/init/inner.h"
#include "emulator/relay.h"

enum {
    CONNECT_RETRY_MS = 20
};

struct session {
    struct stream control;
    int log_fd; /* the daemon's end of its channel */
    struct fiber_group fibers;
    bool started;
    int stop_signal; /* the one that the daemon was sent, or 0 */
    bool ended;
    bool powering_off;
};

/* The last CONTROL_START, from whichever session. */
static struct buffer last_start;

/*
 * The host powers off when a daemon has hibernated everything. After a failure it stays for as long
 * as there are VMMs, which the next daemon adopts.
 */
static void end_session(struct session *session, const struct error *failure)
{
    AUTO_BUFFER struct buffer record = {0};
    struct error ignored;

    if (session->ended)
        return;
    session->ended = true;
    session->powering_off = failure
                                ? !inner_has_children()
                                : session->stop_signal == SIGTERM || session->stop_signal == SIGINT;
    wire_put_u64(&record, LINK_POWERING_OFF, session->powering_off);
    wire_put_string(&record, LINK_FAILURE, failure ? failure->message : NULL);
    stream_write_frame(&session->control, CONTROL_ENDED, buffer_bytes(&record), &ignored);
    shutdown(session->control.fd, SHUT_RDWR);
    shutdown(session->log_fd, SHUT_RDWR);
}

static void watch_daemon(void *argument)
{
    struct error err;

    end_session(argument, inner_wait_for_daemon(&err) < 0 ? &err : NULL);
}

/* The way out is for the daemon's user alone. */
static int open_broker_to(struct bytes credentials, struct error *err)
{
    if (chmod(INNER_BROKER_SOCKET, 0600) < 0 ||
        chown(INNER_BROKER_SOCKET, (uid_t)wire_u64(credentials, LINK_UID, 0), 0) < 0)
        return error_errno(err, "giving %s to the daemon's user", INNER_BROKER_SOCKET);
    return 0;
}

static int start_daemon(struct session *session, struct error *err)
{
    if (session->started || last_start.size == 0)
        return error_set(err, ERROR_CONFLICT, "there is no daemon to start");
    if (open_broker_to(buffer_bytes(&last_start), err) < 0 ||
        inner_start_daemon(buffer_bytes(&last_start), session->log_fd, err) < 0)
        return -1;
    session->started = true;
    fiber_group_spawn(&session->fibers, watch_daemon, session);
    return 0;
}

/* Only the first request to stop is passed on, or it would be unknown which one was obeyed. */
static void signal_daemon(struct session *session, int number)
{
    if (session->stop_signal)
        return;
    if (number != SIGHUP)
        session->stop_signal = number;
    inner_signal_daemon(number);
}

static int pass_signal(struct session *session, struct bytes record, struct error *err)
{
    int number = (int)wire_u64(record, LINK_SIGNAL, 0);

    if (number == SIGHUP && inner_write_config(record, err) < 0)
        return -1;
    signal_daemon(session, number);
    return 0;
}

static int tell_time(struct session *session, struct error *err)
{
    AUTO_BUFFER struct buffer record = {0};

    wire_put_u64(&record, LINK_TIME_NS, (uint64_t)clock_wall_ns());
    return stream_write_frame(&session->control, CONTROL_TIME, buffer_bytes(&record), err);
}

static int obey(struct session *session, const struct wire_field *message, struct error *err)
{
    switch (message->tag) {
    case CONTROL_ASK_TIME:
        return tell_time(session, err);
    case CONTROL_SHIFT_TIME:
        inner_shift_clock((int64_t)wire_u64(message->value, LINK_TIME_NS, 0));
        return 0;
    case CONTROL_OFFER_FILE:
        return inner_receive_file(&session->control, message->value, err);
    case CONTROL_START:
        last_start.size = 0;
        buffer_append(&last_start, message->value.data, message->value.size);
        return inner_prepare_daemon(message->value, err) < 0 ? -1 : start_daemon(session, err);
    case CONTROL_SIGNAL:
        return pass_signal(session, message->value, err);
    case CONTROL_RETIRE:
        if (start_daemon(session, err) < 0)
            return -1;
        signal_daemon(session, SIGTERM);
        return 0;
    default:
        return 0;
    }
}

static void run_control(void *argument)
{
    struct session *session = argument;
    struct wire_field message;
    struct error err;

    while (stream_read_frame(&session->control, CONTROL_MAX_SIZE, &message, &err) == 0 &&
           obey(session, &message, &err) == 0)
        continue;
    end_session(session, &err);
}

/* A connection waits for the daemon to start and listen, and for room in its backlog. */
static int connect_to_daemon(const struct session *session, struct bytes request, struct error *err)
{
    while (!session->ended) {
        int fd = session->started ? inner_connect_as(request, err) : -1;

        if (fd >= 0)
            return fd;
        wait_ms(CONNECT_RETRY_MS);
    }
    return -1;
}

/* Keeps one end of a new socket pair in `*kept`, and returns the other. */
static int open_pair(int *kept, struct error *err)
{
    int other = -1;

    if (*kept < 0)
        unix_pair(SOCK_STREAM, kept, &other, err);
    return other;
}

static int accept_channel(void *context, struct bytes request)
{
    struct session *session = context;
    struct error err;
    int fd;

    switch (wire_u64(request, LINK_SERVICE, 0)) {
    case SERVICE_CONTROL:
        fd = open_pair(&session->control.fd, &err);
        if (fd >= 0)
            fiber_group_spawn(&session->fibers, run_control, session);
        return fd;
    case SERVICE_LOG:
        return open_pair(&session->log_fd, &err);
    case SERVICE_API:
        return connect_to_daemon(session, request, &err);
    case SERVICE_SHELL:
        return inner_start_shell(&err);
    default:
        return -1;
    }
}

bool inner_serve(struct stream *link)
{
    struct session session = {.control = STREAM_CLOSED, .log_fd = -1};
    struct error err;
    AUTO_FD int broker_fd = unix_listen(INNER_BROKER_SOCKET, SOCK_STREAM, &err);
    AUTO_FD int serving_fd = -1;
    AUTO_FD int stop_fd = -1;
    struct mux *mux;

    if (broker_fd < 0 || unix_pair(SOCK_STREAM, &serving_fd, &stop_fd, &err) < 0 ||
        !(mux = mux_new(link, MUX_INNER, accept_channel, &session, &err))) {
        log_error("%s", err.message);
        return false;
    }

    struct relay broker = {mux, broker_fd, SERVICE_BROKER, stop_fd};
    fiber_group_spawn(&session.fibers, relay_run, &broker);
    mux_run(mux, &err);

    /*
     * If the daemon is still there, the outer one was killed. This one must go the same way, before
     * it can see its clients leave and act on that.
     */
    session.ended = true;
    inner_signal_daemon(SIGKILL);
    fd_close(&serving_fd);
    mux_close(mux);
    fiber_group_wait(&session.fibers);
    mux_free(mux);
    inner_wait_for_daemon(&err);
    stream_close(&session.control);
    fd_close(&session.log_fd);
    return session.powering_off;
}
