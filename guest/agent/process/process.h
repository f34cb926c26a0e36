/*
 * The processes that the daemon has started. They outlive connections.
 *
 * One thread, the supervisor, moves their output into logs, feeds their input, enforces their
 * time-outs and reaps them. Connections' threads look on through observers, and never hold its
 * lock while they wait, so that one slow reader holds up nobody else.
 */
#pragma once

#include <sys/queue.h>

#include "agent/process/launch.h"

/* Streams are numbered from 0 here, and from 1 on the wire. */
enum {
    PROCESS_STREAMS = 2
};

#define OBSERVER_IGNORES UINT64_MAX

/* A hold on a process, which keeps it from being forgotten. Fill in all but the private part. */
struct observer {
    int wake_fd;                       /* written at the first change after observer_look() */
    uint64_t offsets[PROCESS_STREAMS]; /* the next bytes wanted, or OBSERVER_IGNORES */
    bool lossless;                     /* the process waits rather than overwrite them */

    /* Private. */
    struct process *process;
    bool armed;
    LIST_ENTRY(observer) link;
};

struct process_view {
    uint64_t id;
    uint64_t sizes[PROCESS_STREAMS]; /* once it has exited, these cover all that it wrote */
    bool running;
    bool oom_killed;
    int wait_status;
    bool input_pending;
    bool input_lost; /* stdin was closed with some of it unread */
};

enum process_reach {
    REACH_PROCESS,
    REACH_GROUP,
    REACH_TREE,
};

#define AUTO_OBSERVER AUTO(observer_detach)

/* Comes before any other thread starts, since it blocks SIGCHLD and SIGPIPE for them all. */
int supervisor_init(struct error *err);

/* Reaps every child of this program, and never returns. */
void supervisor_run(void) __attribute__((noreturn));

/* Takes the launch's input and description. The observer is attached before the process runs. */
int supervisor_start(struct launch *launch, struct observer *observer, struct error *err);

/* Appends an AGENT_ITEM for each process. */
void supervisor_list(struct buffer *frames);

int observer_attach(struct observer *observer, uint64_t id, struct error *err);
void observer_join(struct observer *observer, const struct observer *attached);
void observer_detach(struct observer *observer);
struct process_view observer_look(struct observer *observer);

/* Appends the fields of its process record. */
void observer_describe(const struct observer *observer, struct buffer *record);

/* Appends the stream's next bytes before `end`, at most AGENT_MAX_DATA, and returns their offset.
 */
uint64_t observer_read(struct observer *observer, size_t stream, uint64_t end, struct buffer *out);

void observer_seek(struct observer *observer, size_t stream, uint64_t offset);

/* Logs all that the process has written until now, without waiting for the supervisor. */
void observer_drain(struct observer *observer);

/* In its tree so far. For a process that has exited, look at the view instead. */
uint64_t observer_count_oom_kills(const struct observer *observer);

/* Queues input. Wait until none is pending before adding more. */
int observer_feed(struct observer *observer, struct bytes input, struct error *err);
void observer_close_input(struct observer *observer);

int observer_resize(struct observer *observer, const struct winsize *size, struct error *err);

/* What has already exited is passed over. */
void observer_signal(struct observer *observer, int signal, enum process_reach reach);
