#include "emulator/emulator.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/install.h"
#include "base/unix.h"
#include "broker/link.h"
#include "emulator/control.h"
#include "emulator/greeting.h"
#include "emulator/qemu.h"
#include "emulator/relay.h"
#include "emulator/tools.h"
#include "host/service.h"

enum {
    GREETING_TIMEOUT_MS = 300000,
    POWER_OFF_TIMEOUT_MS = 300000,
    DRAIN_TIMEOUT_MS = 2000, /* for clients to take their last replies */
    DEATH_TIMEOUT_MS = 2000, /* from the link's end to that of a QEMU that is dying */
};

/* One conversation with the emulated host, which lasts as long as one inner daemon. */
struct session {
    struct qemu *qemu;
    struct mux *mux;
    struct error link_failure;
    struct control control;
    struct stream log;
    struct fiber_group fibers;
};

static void run_link(void *argument)
{
    struct session *session = argument;

    mux_run(session->mux, &session->link_failure);
    mux_close(session->mux);
}

struct broker_call {
    const struct config *config;
    int fd;
};

static void answer_broker_call(void *argument)
{
    AUTO_FREE struct broker_call *call = argument;

    broker_serve(call->config, call->fd);
}

static int accept_channel(void *context, struct bytes request)
{
    const struct qemu *qemu = context;
    AUTO_FREE struct broker_call *call = NEW(struct broker_call);
    struct error ignored;
    int fd;

    if (wire_u64(request, LINK_SERVICE, 0) != SERVICE_BROKER ||
        unix_pair(SOCK_STREAM, &fd, &call->fd, &ignored) < 0)
        return -1;
    call->config = qemu->config;
    fiber_spawn(answer_broker_call, TAKE(call));
    return fd;
}

static int session_open(struct session *session, struct qemu *qemu, struct error *err)
{
    *session =
        (struct session){.qemu = qemu, .control.stream = STREAM_CLOSED, .log = STREAM_CLOSED};
    session->mux = mux_new(&qemu->link, MUX_OUTER, accept_channel, qemu, err);
    if (!session->mux)
        return -1;
    fiber_group_spawn(&session->fibers, run_link, session);

    session->log.fd = relay_connect(session->mux, SERVICE_LOG, err);
    if (session->log.fd < 0)
        return -1;
    fiber_group_spawn(&session->fibers, relay_log, &session->log);

    session->control.stream.fd = relay_connect(session->mux, SERVICE_CONTROL, err);
    return session->control.stream.fd < 0 ? -1 : 0;
}

static int explain_loss(struct qemu *qemu, const struct error *cause, struct error *err)
{
    bool died = qemu_wait(qemu, clock_deadline(DEATH_TIMEOUT_MS));

    qemu_report(qemu);
    if (died)
        return error_set(err, ERROR_CRASHED,
                         "the emulated host stopped unexpectedly; start the daemon again to get "
                         "back what was on its disk");
    return error_set(err, ERROR_CRASHED,
                     "lost the emulated host (%s); start the daemon again, and if that fails too, "
                     "first end the process in %s/qemu.pid",
                     cause->message, qemu->folder);
}

/* Takes the session's result so far, and returns the final one. */
static int session_close(struct session *session, int result, struct error *err)
{
    struct qemu *qemu = session->qemu;
    const struct error lost = session->link_failure;

    if (!session->mux)
        return result;
    stream_close(&session->control.stream);
    mux_drain(session->mux, clock_deadline(DRAIN_TIMEOUT_MS));
    shutdown(qemu->link.fd, SHUT_RDWR);
    fiber_group_wait(&session->fibers);
    stream_close(&session->log);

    if (!session->control.ended && lost.code != ERROR_NONE)
        return explain_loss(qemu, &lost, err);
    if (session->control.powering_off && !qemu_wait(qemu, clock_deadline(POWER_OFF_TIMEOUT_MS))) {
        qemu_kill(qemu);
        return error_set(err, ERROR_TIMEOUT, "the emulated host did not power off, and was killed");
    }
    return result;
}

static void session_free(struct session *session)
{
    if (session->mux)
        mux_free(session->mux);
}

static int greet(struct qemu *qemu, struct error *err)
{
    qemu->link.deadline = clock_deadline(GREETING_TIMEOUT_MS);

    int result = greeting_send(&qemu->link, err);
    qemu->link.deadline = NO_DEADLINE;
    return result;
}

static int boot(struct qemu *qemu, struct error *err)
{
    const int64_t began = clock_now_ms();
    struct error cause;

    log_info("starting an emulated host with %u MiB of memory", qemu->memory_mib);
    if (qemu_launch(qemu, err) < 0)
        return -1;
    if (greet(qemu, &cause) < 0) {
        qemu_kill(qemu);
        qemu_report(qemu);
        return error_set(err, ERROR_CRASHED,
                         "the emulated host did not boot (%s); see %s/console.log", cause.message,
                         qemu->folder);
    }
    log_info("the emulated host booted in %.1f s", (double)(clock_now_ms() - began) / MS_PER_S);
    return 0;
}

static int retire(struct qemu *qemu, struct error *err)
{
    AUTO(session_free) struct session session;
    int result = session_open(&session, qemu, err);

    log_info("the emulated host needs new hardware; its sandboxes hibernate while it restarts");
    if (result == 0) {
        control_retire(&session.control);
        result = control_supervise(&session.control, &(struct signals){.fd = -1}, err);
    }
    result = session_close(&session, result, err);
    return session.control.powering_off ? 0 : result;
}

/* Ends with a host that has been greeted. */
static int reach_host(struct qemu *qemu, struct error *err)
{
    struct error cause;

    if (!qemu_attach(qemu))
        return boot(qemu, err);
    if (greet(qemu, &cause) < 0) {
        bool was_powering_off = qemu_wait(qemu, clock_deadline(DEATH_TIMEOUT_MS));

        return was_powering_off ? boot(qemu, err) : explain_loss(qemu, &cause, err);
    }
    if (!qemu_is_current(qemu))
        return retire(qemu, err) < 0 ? -1 : boot(qemu, err);
    log_info("attached to the running emulated host");
    return 0;
}

/* Leaves `*fd` at -1 if the shell is switched off. */
static int listen_for_shell(const struct qemu *qemu, int *fd, struct error *err)
{
    AUTO_FREE char *path = alloc_printf("%s/shell.sock", qemu->folder);

    if (!qemu->config->emulator_shell) {
        unlink(path);
        return 0;
    }

    mode_t previous = umask(0177);
    *fd = unix_listen(path, SOCK_STREAM, err);
    umask(previous);
    return *fd < 0 ? -1 : 0;
}

static int serve(struct qemu *qemu, int listener_fd, int shell_fd, const struct signals *signals,
                 struct error *err)
{
    AUTO_FD int serving_fd = -1;
    AUTO_FD int stop_fd = -1;

    if (unix_pair(SOCK_STREAM, &serving_fd, &stop_fd, err) < 0)
        return -1;

    AUTO(session_free) struct session session;
    int result = session_open(&session, qemu, err);
    struct relay api = {session.mux, listener_fd, SERVICE_API, stop_fd};
    struct relay shell = {session.mux, shell_fd, SERVICE_SHELL, stop_fd};

    if (result == 0)
        result = control_start(&session.control, qemu->config, &qemu->images, err);
    if (result == 0) {
        fiber_group_spawn(&session.fibers, relay_run, &api);
        fiber_group_spawn(&session.fibers, relay_run, &shell);
        service_report("Serving");
        result = control_supervise(&session.control, signals, err);
    }
    fd_close(&serving_fd);
    return session_close(&session, result, err);
}

int emulator_run(const struct config *config, int listener_fd, const struct signals *signals,
                 struct error *err)
{
    if (emulator_check(err) < 0)
        return -1;

    AUTO(qemu_free) struct qemu qemu;
    AUTO_FD int shell_fd = -1;
    if (qemu_init(&qemu, config, err) < 0 || listen_for_shell(&qemu, &shell_fd, err) < 0 ||
        reach_host(&qemu, err) < 0)
        return -1;
    return serve(&qemu, listener_fd, shell_fd, signals, err);
}

int emulator_check(struct error *err)
{
    static const char *const parts[] = {
        ("libexec/hutch/" MEDIA_INIT_PROGRAM),
        "share/hutch/vmlinux",
        "share/hutch/host-modules/order",
    };
    AUTO_FREE char *qemu = tool_find(TOOL_QEMU, err);
    AUTO_FREE char *mke2fs = qemu ? tool_find(TOOL_MKE2FS, err) : NULL;

    if (!mke2fs)
        return -1;
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        AUTO_FREE char *path = install_path(parts[i]);

        if (access(path, R_OK) < 0)
            return error_set(err, ERROR_NOT_FOUND,
                             "emulation needs %s; run \"make\", or install Hutch again", path);
    }
    return 0;
}
