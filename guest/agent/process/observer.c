/* What connections' threads may do with a process. None of it waits. */
#include <sys/eventfd.h>
#include <sys/wait.h>

#include "agent/process/internal.h"
#include "base/clock.h"
#include "base/wire.h"
#include "hutch/agent_protocol.h"

void observer_link(struct observer *observer, struct process *process)
{
    observer->process = process;
    LIST_INSERT_HEAD(&process->observers, observer, link);
}

int observer_attach(struct observer *observer, uint64_t id, struct error *err)
{
    SUPERVISOR_LOCKED;
    struct process *process = supervisor_find(id, err);

    if (!process)
        return -1;
    observer_link(observer, process);
    return 0;
}

void observer_join(struct observer *observer, const struct observer *attached)
{
    SUPERVISOR_LOCKED;
    observer_link(observer, attached->process);
}

void observer_detach(struct observer *observer)
{
    if (!observer->process)
        return;

    SUPERVISOR_LOCKED;
    LIST_REMOVE(observer, link);
    streams_apply_pressure(TAKE(observer->process));
}

void observer_wake(struct observer *observer)
{
    if (observer->armed)
        eventfd_write(observer->wake_fd, 1);
    observer->armed = false;
}

void observer_wake_all(struct process *process)
{
    struct observer *observer;

    LIST_FOREACH (observer, &process->observers, link)
        observer_wake(observer);
}

struct process_view observer_look(struct observer *observer)
{
    SUPERVISOR_LOCKED;
    const struct process *process = observer->process;

    observer->armed = observer->wake_fd >= 0;
    return (struct process_view){
        .id = process->id,
        .sizes = {process->outputs[0].log.end, process->outputs[1].log.end},
        .running = process->running,
        .oom_killed = process->oom_killed,
        .wait_status = process->wait_status,
        .input_pending = process->input.queue.size > 0,
        .input_lost = process->input.lost,
    };
}

void observer_put_record(const struct process *process, struct buffer *record)
{
    wire_put_u64(record, AGENT_FIELD_PROCESS, process->id);
    wire_put_u64(record, AGENT_FIELD_PID, (uint64_t)process->pid);
    wire_put_u64(record, AGENT_FIELD_RUNNING, process->running);
    wire_put_u64(record, AGENT_FIELD_STARTED_MS, (uint64_t)process->started_wall_ms);
    wire_put_u64(record, AGENT_FIELD_STDOUT_SIZE, process->outputs[0].log.end);
    wire_put_u64(record, AGENT_FIELD_STDERR_SIZE, process->outputs[1].log.end);
    buffer_append(record, process->description.data, process->description.size);
    if (process->terminal.ws_row > 0) {
        wire_put_u64(record, AGENT_FIELD_ROWS, process->terminal.ws_row);
        wire_put_u64(record, AGENT_FIELD_COLUMNS, process->terminal.ws_col);
    }
    if (process->running) {
        wire_put_u64(record, AGENT_FIELD_DURATION_MS,
                     (uint64_t)(clock_now_ms() - process->started_ms));
        return;
    }
    wire_put_u64(record, AGENT_FIELD_DURATION_MS, (uint64_t)process->duration_ms);
    wire_put_u64(record, AGENT_FIELD_TIMED_OUT, process->timed_out);
    wire_put_u64(record, AGENT_FIELD_OOM_KILLED, process->oom_killed);
    wire_put_u64(record, AGENT_FIELD_DISK_FULL, process->disk_full);
    if (WIFSIGNALED(process->wait_status))
        wire_put_u64(record, AGENT_FIELD_SIGNAL, WTERMSIG(process->wait_status));
    else
        wire_put_u64(record, AGENT_FIELD_EXIT_CODE, WEXITSTATUS(process->wait_status));
}

void observer_describe(const struct observer *observer, struct buffer *record)
{
    SUPERVISOR_LOCKED;
    observer_put_record(observer->process, record);
}

uint64_t observer_read(struct observer *observer, size_t stream, uint64_t end, struct buffer *out)
{
    SUPERVISOR_LOCKED;
    const struct ring *log = &observer->process->outputs[stream].log;
    uint64_t offset = MIN(MAX(observer->offsets[stream], log->start), end);

    end = MIN(end, offset + AGENT_MAX_DATA);
    ring_copy(log, offset, end, out);
    observer->offsets[stream] = end;
    streams_apply_pressure(observer->process);
    return offset;
}

void observer_seek(struct observer *observer, size_t stream, uint64_t offset)
{
    SUPERVISOR_LOCKED;
    observer->offsets[stream] = offset;
    streams_apply_pressure(observer->process);
}

void observer_drain(struct observer *observer)
{
    SUPERVISOR_LOCKED;
    streams_drain(observer->process);
}

uint64_t observer_count_oom_kills(const struct observer *observer)
{
    SUPERVISOR_LOCKED;
    return observer->process->scope ? scope_count_oom_kills(observer->process->scope) : 0;
}

int observer_feed(struct observer *observer, struct bytes input, struct error *err)
{
    SUPERVISOR_LOCKED;
    struct process *process = observer->process;

    if (!process->running)
        return error_set(err, ERROR_CONFLICT, "process %ju has exited", (uintmax_t)process->id);
    if (process->input.pipe.fd < 0 || process->input.closing)
        return error_set(err, ERROR_CONFLICT,
                         "the stdin of process %ju is closed; start it with open_stdin to keep it "
                         "open",
                         (uintmax_t)process->id);
    buffer_append(&process->input.queue, input.data, input.size);
    streams_write_input(process);
    return 0;
}

void observer_close_input(struct observer *observer)
{
    SUPERVISOR_LOCKED;
    streams_end_input(observer->process);
}

int observer_resize(struct observer *observer, const struct winsize *size, struct error *err)
{
    SUPERVISOR_LOCKED;
    struct process *process = observer->process;

    if (process->terminal.ws_row == 0)
        return error_set(err, ERROR_CONFLICT, "process %ju has no terminal",
                         (uintmax_t)process->id);
    if (process->input.pipe.fd >= 0 && ioctl(process->input.pipe.fd, TIOCSWINSZ, size) < 0)
        return error_errno(err, "resizing the terminal");
    process->terminal = *size;
    return 0;
}

void observer_signal(struct observer *observer, int signal, enum process_reach reach)
{
    SUPERVISOR_LOCKED;
    supervisor_signal(observer->process, signal, reach);
}
