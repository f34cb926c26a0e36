/* The table of processes, their lives from start to being forgotten, and the loop that runs it. */
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/process/birth.h"
#include "agent/process/internal.h"
#include "agent/workload.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/slice.h"
#include "base/wire.h"
#include "hutch/agent_protocol.h"

enum {
    EVENTS_AT_ONCE = 16,
    /*
     * Of processes that have exited. The latest keeps its logs, however large. Those that ran in
     * the foreground are counted apart, so that they cannot push out logs that nobody has read.
     */
    HISTORY_LENGTH = 512,
    HISTORY_LOG_BYTES = 8 * MIB,
};

TAILQ_HEAD(process_list, process);

static struct {
    pthread_mutex_t lock;
    int epoll_fd;
    struct trigger children;
    struct trigger timer;
    int64_t timer_deadline;
    uint64_t last_id;
    struct process_list listed;
    struct process_list running;
    struct process_list exited; /* the latest first */
    bool history_grew;
} supervisor = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .timer_deadline = NO_DEADLINE,
    .listed = TAILQ_HEAD_INITIALIZER(supervisor.listed),
    .running = TAILQ_HEAD_INITIALIZER(supervisor.running),
    .exited = TAILQ_HEAD_INITIALIZER(supervisor.exited),
};

pthread_mutex_t *supervisor_lock(void)
{
    pthread_mutex_lock(&supervisor.lock);
    return &supervisor.lock;
}

void supervisor_unlock(pthread_mutex_t **lock)
{
    pthread_mutex_unlock(*lock);
}

void trigger_arm(struct trigger *trigger, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = trigger};
    bool wanted = events != 0;

    if (trigger->fd >= 0 && trigger->armed != wanted &&
        epoll_ctl(supervisor.epoll_fd, wanted ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, trigger->fd,
                  &event) == 0)
        trigger->armed = wanted;
}

/* Closing is not enough for epoll while a child that is being born has a copy. */
void trigger_close(struct trigger *trigger)
{
    trigger_arm(trigger, 0);
    fd_close(&trigger->fd);
}

struct process *supervisor_find(uint64_t id, struct error *err)
{
    struct process *process;

    TAILQ_FOREACH (process, &supervisor.listed, by_id)
        if (process->id == id)
            return process;
    if (id > 0 && id <= supervisor.last_id)
        error_set(err, ERROR_NOT_FOUND,
                  "process %ju is forgotten; only the last %d of its kind to exit are kept",
                  (uintmax_t)id, HISTORY_LENGTH);
    else
        error_set(err, ERROR_NOT_FOUND, "there is no process %ju", (uintmax_t)id);
    return NULL;
}

void supervisor_list(struct buffer *frames)
{
    SUPERVISOR_LOCKED;
    const struct process *process;

    TAILQ_FOREACH (process, &supervisor.listed, by_id) {
        size_t frame = wire_begin(frames, AGENT_ITEM);

        observer_put_record(process, frames);
        wire_end(frames, frame);
    }
}

void supervisor_signal(struct process *process, int signal, enum process_reach reach)
{
    bool kills_tree = reach == REACH_TREE && signal == SIGKILL;

    process->killed |= kills_tree;
    if (reach == REACH_TREE && process->scope) {
        scope_signal(process->scope, signal);
        if (!kills_tree) /* which also reaches a process that has left its cgroup */
            return;
    }
    /* The number is ours only until it is reaped. Until its setsid(), it leads no group. */
    if (process->pid > 0 && !process->reaped &&
        (reach == REACH_PROCESS || kill(-process->pid, signal) < 0))
        kill(process->pid, signal);
}

/* With no time-out pending there is no timer, and an idle guest sleeps. */
static void set_timer(void)
{
    const struct process *process;
    int64_t deadline = NO_DEADLINE;
    struct itimerspec when = {0};

    TAILQ_FOREACH (process, &supervisor.running, by_state)
        deadline = MIN(deadline, process->deadline);
    if (deadline == supervisor.timer_deadline)
        return;
    if (deadline != NO_DEADLINE)
        when.it_value = (struct timespec){deadline / MS_PER_S, deadline % MS_PER_S * NS_PER_MS};
    timerfd_settime(supervisor.timer.fd, TFD_TIMER_ABSTIME, &when, NULL);
    supervisor.timer_deadline = deadline;
}

static void timer_ready(struct trigger *trigger)
{
    int64_t now = clock_now_ms();
    struct process *process;

    (void)trigger; /* setting it again clears it */
    TAILQ_FOREACH (process, &supervisor.running, by_state) {
        if (process->deadline > now)
            continue;
        process->deadline = NO_DEADLINE;
        process->timed_out = !process->reaped;
        supervisor_signal(process, SIGKILL, REACH_TREE);
    }
    set_timer();
}

static void report_exit(struct process *process)
{
    streams_drain(process);
    streams_drop_input(process);
    process->running = false;
    process->duration_ms = clock_now_ms() - process->started_ms;
    process->oom_killed = process->scope && scope_count_oom_kills(process->scope) > 0;
    process->disk_full = process->wait_status != 0 && workload_disk_is_full();

    TAILQ_REMOVE(&supervisor.running, process, by_state);
    TAILQ_INSERT_HEAD(&supervisor.exited, process, by_state);
    supervisor.history_grew = true;
    set_timer();
    observer_wake_all(process);
}

/* Follows the reaping. A tree that was killed is reported once all of it has gone. */
static void settle(struct process *process)
{
    bool empty = !process->scope || scope_is_empty(process->scope);

    if (process->running && (empty || !process->killed))
        report_exit(process);
    trigger_arm(&process->scope_events, empty ? 0 : EPOLLPRI);
    if (empty && process->scope) {
        process->scope_events.fd = -1;
        scope_release(TAKE(process->scope));
    }
}

static void note_exit(struct process *process, int wait_status)
{
    process->reaped = true;
    process->wait_status = wait_status;
    settle(process);
}

static void reap(void)
{
    struct process *process;
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        TAILQ_FOREACH (process, &supervisor.running, by_state) {
            if (process->pid == pid && !process->reaped) {
                note_exit(process, status);
                break;
            }
        }
    }
}

static void children_ready(struct trigger *trigger)
{
    struct signalfd_siginfo signal;

    if (read(trigger->fd, &signal, sizeof(signal)) > 0)
        reap();
}

static void scope_ready(struct trigger *trigger)
{
    struct process *process = trigger->process;

    reap();
    if (process->scope && !process->running) /* what it left behind may have met the OOM killer */
        scope_count_oom_kills(process->scope);
    settle(process);
}

static void drop_logs(struct process *process)
{
    for (size_t stream = 0; stream < PROCESS_STREAMS; stream++)
        ring_clear(&process->outputs[stream].log);
}

static void forget(struct process *process)
{
    if (process->id)
        TAILQ_REMOVE(&supervisor.listed, process, by_id);
    TAILQ_REMOVE(&supervisor.exited, process, by_state);
    drop_logs(process);
    buffer_free(&process->description);
    free(process);
}

/* Only the loop frees a process, and between batches, so no event can point to a freed one. */
static void trim_history(void)
{
    struct tally {
        size_t count;
        size_t log_bytes;
    } foreground = {0}, background = {0};

    for (struct process *next, *process = TAILQ_FIRST(&supervisor.exited); process;
         process = next) {
        struct tally *kept = process->foreground ? &foreground : &background;
        const struct output *outputs = process->outputs;
        size_t size = outputs[0].log.capacity + outputs[1].log.capacity;
        bool lives_on = process->scope || outputs[0].pipe.fd >= 0 || outputs[1].pipe.fd >= 0;

        next = TAILQ_NEXT(process, by_state);
        kept->count += process->id != 0;
        if ((process->id && kept->count == 1) || !LIST_EMPTY(&process->observers))
            continue;
        if ((!process->id || kept->count > HISTORY_LENGTH) && !lives_on)
            forget(process);
        else if (kept->log_bytes + size > HISTORY_LOG_BYTES)
            drop_logs(process);
        else
            kept->log_bytes += size;
    }
    supervisor.history_grew = false;
}

void supervisor_run(void)
{
    slice_set_us(WORKLOAD_AGENT_SLICE_US);
    for (;;) {
        struct epoll_event events[EVENTS_AT_ONCE];
        int count = epoll_wait(supervisor.epoll_fd, events, EVENTS_AT_ONCE, -1);
        SUPERVISOR_LOCKED;

        for (int i = 0; i < count; i++) {
            struct trigger *trigger = events[i].data.ptr;

            if (trigger->armed)
                trigger->ready(trigger);
        }
        if (supervisor.history_grew)
            trim_history();
    }
}

int supervisor_init(struct error *err)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    supervisor.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    supervisor.children.fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    supervisor.children.ready = children_ready;
    supervisor.timer.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    supervisor.timer.ready = timer_ready;
    trigger_arm(&supervisor.children, EPOLLIN);
    trigger_arm(&supervisor.timer, EPOLLIN);
    if (!supervisor.children.armed || !supervisor.timer.armed)
        return error_errno(err, "setting up the supervisor");

    /* Blocked rather than ignored, so that one call in a child undoes it all. */
    sigaddset(&signals, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    return 0;
}

/* A process is in the table before it is born, since it may be reaped before clone() returns. */
static struct process *enrol(struct launch *launch, struct birth *birth, struct observer *observer,
                             struct error *err)
{
    SUPERVISOR_LOCKED;
    struct scope *scope = NULL;

    if (workload.cgroup_fd >= 0 && !(scope = scope_acquire(err)))
        return NULL;

    struct process *process = NEW(struct process);
    *process = (struct process){
        .id = launch->unlisted ? 0 : ++supervisor.last_id,
        .description = launch->description,
        .terminal = launch->terminal,
        .log_limit = launch->log_limit,
        .deadline = launch->deadline,
        .started_wall_ms = clock_wall_ms(),
        .started_ms = clock_now_ms(),
        .scope = scope,
        .scope_events = {scope ? scope->events_fd : -1, false, scope_ready, process},
        .foreground = observer->lossless,
        .running = true,
    };
    launch->description = (struct buffer){0};
    if (process->id)
        TAILQ_INSERT_TAIL(&supervisor.listed, process, by_id);
    TAILQ_INSERT_TAIL(&supervisor.running, process, by_state);
    observer_link(observer, process);
    streams_open(process, birth->ours, &launch->input, launch->open_stdin);
    set_timer();
    return process;
}

static void note_stillbirth(struct process *process, const struct error *cause)
{
    AUTO_FREE char *message = alloc_printf("hutch: %s\n", cause->message);

    if (process->scope)
        process->scope->spoiled = true;
    streams_log(process, process->terminal.ws_row > 0 ? 0 : 1, bytes_of_string(message));
    note_exit(process, W_EXITCODE(BIRTH_CANNOT_RUN, 0));
}

int supervisor_start(struct launch *launch, struct observer *observer, struct error *err)
{
    AUTO_BIRTH struct birth birth = BIRTH_CLOSED;
    struct process *process;

    if (birth_prepare(&birth, launch, err) < 0 || !(process = enrol(launch, &birth, observer, err)))
        return -1;

    int born =
        birth_give(&birth, launch, process->scope ? process->scope->fd : -1, &process->pid, err);
    birth_close(&birth);

    SUPERVISOR_LOCKED;
    if (born < 0)
        note_stillbirth(process, err);
    else if (process->killed) /* before there was anything to kill */
        supervisor_signal(process, SIGKILL, REACH_TREE);
    return 0;
}
