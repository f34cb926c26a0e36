/* What the supervisor, the streams and the observers share. All of it needs supervisor_lock(). */
#pragma once

#include <pthread.h>

#include "agent/process/process.h"
#include "agent/process/ring.h"
#include "agent/process/scope.h"

/* A descriptor that the supervisor waits for. */
struct trigger {
    int fd;
    bool armed;
    void (*ready)(struct trigger *trigger);
    struct process *process;
};

struct output {
    struct trigger pipe;
    struct ring log;
};

struct input {
    struct trigger pipe;
    struct buffer queue;
    size_t written; /* of the queue */
    bool closing;   /* once the queue is written */
    bool lost;
};

struct process {
    uint64_t id; /* 0 if it is unlisted */
    pid_t pid;   /* 0 until it is born */
    struct buffer description;
    struct winsize terminal;
    uint64_t log_limit;
    int64_t deadline;
    int64_t started_wall_ms;
    int64_t started_ms;

    struct scope *scope; /* until it and all that it left behind have ended */
    struct trigger scope_events;
    struct input input;
    struct output outputs[PROCESS_STREAMS];
    LIST_HEAD(, observer) observers;

    bool foreground; /* whoever started it followed it from its birth */
    bool killed;     /* with its whole tree */
    bool reaped;
    bool running; /* until its exit can be reported */
    bool timed_out;
    bool oom_killed;
    bool disk_full;
    int wait_status;
    int64_t duration_ms;

    TAILQ_ENTRY(process) by_id;
    TAILQ_ENTRY(process) by_state;
};

/* supervisor.c */
pthread_mutex_t *supervisor_lock(void);
void supervisor_unlock(pthread_mutex_t **lock);
#define SUPERVISOR_LOCKED                                                                          \
    AUTO(supervisor_unlock) __attribute__((unused)) pthread_mutex_t *held_lock = supervisor_lock()

struct process *supervisor_find(uint64_t id, struct error *err);
void supervisor_signal(struct process *process, int signal, enum process_reach reach);

/* With no events, stops waiting for it. */
void trigger_arm(struct trigger *trigger, uint32_t events);
void trigger_close(struct trigger *trigger);

/* streams.c. streams_open() takes over the descriptors and the first input. */
void streams_open(struct process *process, int fds[3], struct buffer *input, bool keep_stdin);
void streams_log(struct process *process, size_t stream, struct bytes bytes);
void streams_drain(struct process *process);
void streams_apply_pressure(struct process *process);
void streams_write_input(struct process *process);
void streams_end_input(struct process *process);
void streams_drop_input(struct process *process);

/* observer.c */
void observer_link(struct observer *observer, struct process *process);
void observer_wake(struct observer *observer);
void observer_wake_all(struct process *process);
void observer_put_record(const struct process *process, struct buffer *record);
