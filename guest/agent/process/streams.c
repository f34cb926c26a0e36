/* A process's pipes, or its terminal: output into the logs, and queued input out to it. */
#include <errno.h>
#include <sys/epoll.h>
#include <termios.h>
#include <unistd.h>

#include "agent/process/internal.h"
#include "base/fd.h"

enum {
    READ_SIZE = 64 * KIB,
    /* How far a process may run ahead of a lossless observer. */
    LARGEST_BACKLOG = 256 * KIB,
    /* No pipe holds more, by default. Any more was written by a child that lives on. */
    LARGEST_DRAIN = 1 * MIB,
};

/* The first byte that a lossless observer has yet to read; the log's end if there is none. */
static uint64_t first_unread(const struct process *process, size_t stream, uint64_t end)
{
    const struct observer *observer;
    uint64_t first = end;

    LIST_FOREACH (observer, &process->observers, link)
        if (observer->lossless)
            first = MIN(first, MAX(observer->offsets[stream], process->outputs[stream].log.start));
    return first;
}

void streams_log(struct process *process, size_t stream, struct bytes bytes)
{
    struct ring *log = &process->outputs[stream].log;
    uint64_t end = log->end + bytes.size;
    uint64_t keep_from = end - MIN(end, process->log_limit);
    struct observer *observer;

    ring_append(log, bytes, MIN(keep_from, first_unread(process, stream, end)));
    LIST_FOREACH (observer, &process->observers, link)
        if (observer->offsets[stream] < end)
            observer_wake(observer);
}

void streams_apply_pressure(struct process *process)
{
    for (size_t stream = 0; stream < PROCESS_STREAMS; stream++) {
        struct output *output = &process->outputs[stream];
        uint64_t backlog = output->log.end - first_unread(process, stream, output->log.end);

        trigger_arm(&output->pipe, backlog < LARGEST_BACKLOG ? EPOLLIN : 0);
    }
}

/* Returns how many bytes it logged. A terminal ends with EIO. */
static size_t read_output(struct process *process, size_t stream)
{
    static uint8_t chunk[READ_SIZE];
    struct trigger *pipe = &process->outputs[stream].pipe;

    if (pipe->fd < 0)
        return 0;

    ssize_t count = read(pipe->fd, chunk, sizeof(chunk));
    if (count > 0)
        streams_log(process, stream, (struct bytes){chunk, (size_t)count});
    else if (count == 0 || errno != EAGAIN)
        trigger_close(pipe);
    return (size_t)MAX(count, 0);
}

static void output_ready(struct trigger *trigger)
{
    struct process *process = trigger->process;

    read_output(process, (size_t)(CONTAINER_OF(trigger, struct output, pipe) - process->outputs));
    streams_apply_pressure(process);
}

void streams_drain(struct process *process)
{
    for (size_t stream = 0; stream < PROCESS_STREAMS; stream++)
        for (size_t total = 0, count = 1; count > 0 && total < LARGEST_DRAIN; total += count)
            count = read_output(process, stream);
    streams_apply_pressure(process);
}

static void empty_queue(struct process *process)
{
    if (process->input.queue.size > 0)
        observer_wake_all(process);
    buffer_free(&process->input.queue);
    process->input.written = 0;
}

void streams_drop_input(struct process *process)
{
    process->input.lost |= process->input.written < process->input.queue.size;
    empty_queue(process);
    trigger_close(&process->input.pipe);
}

void streams_write_input(struct process *process)
{
    struct input *input = &process->input;

    while (input->written < input->queue.size) {
        ssize_t count = write(input->pipe.fd, input->queue.data + input->written,
                              input->queue.size - input->written);

        if (count < 0 && errno == EAGAIN) {
            trigger_arm(&input->pipe, EPOLLOUT);
            return;
        }
        if (count < 0) {
            streams_drop_input(process);
            return;
        }
        input->written += (size_t)count;
    }
    empty_queue(process);
    trigger_arm(&input->pipe, 0);
    if (input->closing)
        trigger_close(&input->pipe);
}

static void input_ready(struct trigger *trigger)
{
    struct process *process = trigger->process;

    /* A terminal that nobody has open is always ready, and never takes more. */
    if (process->terminal.ws_row > 0 && process->outputs[0].pipe.fd < 0) {
        process->input.lost = true;
        empty_queue(process);
    }
    streams_write_input(process);
}

/* A terminal has no end but its end-of-file character, and stays open. */
void streams_end_input(struct process *process)
{
    struct input *input = &process->input;
    struct termios settings;

    if (process->terminal.ws_row == 0)
        input->closing = true;
    else if (tcgetattr(input->pipe.fd, &settings) == 0)
        buffer_append(&input->queue, &settings.c_cc[VEOF], 1);
    streams_write_input(process);
}

void streams_open(struct process *process, int fds[3], struct buffer *input, bool keep_stdin)
{
    bool has_input = input->size > 0;

    process->input.pipe = (struct trigger){fd_take(&fds[0]), false, input_ready, process};
    process->input.queue = *input;
    *input = (struct buffer){0};
    for (size_t stream = 0; stream < PROCESS_STREAMS; stream++)
        process->outputs[stream].pipe =
            (struct trigger){fd_take(&fds[stream + 1]), false, output_ready, process};

    streams_apply_pressure(process);
    if (has_input && !keep_stdin)
        streams_end_input(process);
    else
        streams_write_input(process);
}
