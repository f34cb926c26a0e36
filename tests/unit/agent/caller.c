#include "agent/caller.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "agent/dispatch.h"
#include "agent/process/process.h"
#include "agent/workload.h"
#include "base/fd.h"

enum {
    PATIENCE_MS = 120 * 1000
};

static void *supervise(void *unused)
{
    (void)unused;
    supervisor_run();
}

int caller_start_agent(void **state)
{
    struct error err;
    pthread_t thread;

    workload.null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    workload.terminals_fd = open("/dev", O_DIRECTORY | O_CLOEXEC);
    workload.runners = realpath("guest/runners", NULL);
    umask(022);
    assert_ok(supervisor_init(&err), &err);
    assert_int_equal(pthread_create(&thread, NULL, supervise, NULL), 0);
    return caller_renew_root(state);
}

int caller_renew_root(void **state)
{
    (void)state;
    fd_close(&workload.root_fd);
    workload.root_fd = open(test_folder(), O_DIRECTORY | O_CLOEXEC);
    return mkdirat(workload.root_fd, "workspace", 0755);
}

static void *serve(void *fd)
{
    dispatch_connection((int)(intptr_t)fd);
    return NULL;
}

struct caller caller_open(void)
{
    struct caller caller = {0};
    struct error err;
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    assert_ok(fd_set_nonblocking(ends[0], &err), &err);
    assert_int_equal(pthread_create(&caller.server, NULL, serve, (void *)(intptr_t)ends[1]), 0);
    caller.stream = stream_from_fd(ends[0]);
    caller.stream.idle_ms = PATIENCE_MS;
    return caller;
}

static void forget_reply(struct caller *caller)
{
    buffer_free(&caller->started);
    buffer_free(&caller->items);
    buffer_free(&caller->data);
    buffer_free(&caller->outputs[0]);
    buffer_free(&caller->outputs[1]);
    buffer_free(&caller->answer);
    caller->failure = (struct error){0};
}

void caller_close(struct caller *caller)
{
    if (caller->stream.fd < 0)
        return;
    stream_close(&caller->stream);
    pthread_join(caller->server, NULL);
    forget_reply(caller);
}

/* An agent that refuses a request hangs up on its data, and the refusal is still there to read. */
static void send_frame(struct caller *caller, enum agent_message type, struct bytes value)
{
    struct error err;

    if (stream_write_frame(&caller->stream, type, value, &err) < 0)
        assert_int_equal(err.code, ERROR_CLOSED);
}

void caller_send(struct caller *caller, enum agent_message type, const struct caller_field *fields)
{
    AUTO_BUFFER struct buffer request = {0};

    for (; fields->tag; fields++) {
        if (fields->tag == AGENT_FIELD_CODE)
            wire_put(&request, fields->tag, fields->text, bytes_of_string(fields->text).size);
        else if (fields->text)
            wire_put_string(&request, fields->tag, fields->text);
        else
            wire_put_u64(&request, fields->tag, fields->number);
    }
    forget_reply(caller);
    send_frame(caller, type, buffer_bytes(&request));
}

void caller_send_data(struct caller *caller, struct bytes data)
{
    for (size_t done = 0; done < data.size; done += AGENT_MAX_DATA)
        send_frame(caller, AGENT_DATA,
                   (struct bytes){data.data + done, MIN(data.size - done, AGENT_MAX_DATA)});
}

void caller_send_end(struct caller *caller)
{
    send_frame(caller, AGENT_END, (struct bytes){0});
}

static void take_output(struct caller *caller, struct bytes frame)
{
    uint64_t stream = wire_u64(frame, AGENT_FIELD_STREAM, 0) - 1;
    uint64_t offset = wire_u64(frame, AGENT_FIELD_OFFSET, UINT64_MAX);
    struct bytes data = wire_bytes(frame, AGENT_FIELD_DATA);

    assert_in_range(stream, 0, 1);
    assert_in_range(data.size, 0, AGENT_MAX_DATA);
    if (caller->outputs[stream].size == 0)
        caller->first_offsets[stream] = offset;
    assert_int_equal(offset, caller->first_offsets[stream] + caller->outputs[stream].size);
    buffer_append(&caller->outputs[stream], data.data, data.size);
}

enum agent_message caller_step(struct caller *caller)
{
    struct wire_field frame;
    struct error err;

    assert_ok(stream_read_frame(&caller->stream, AGENT_MAX_FRAME, &frame, &err), &err);

    struct bytes value = frame.value;
    if (frame.tag == AGENT_OUTPUT)
        take_output(caller, value);
    else if (frame.tag == AGENT_ITEM)
        wire_put(&caller->items, AGENT_ITEM, value.data, value.size);
    else if (frame.tag == AGENT_FAILED)
        error_set(&caller->failure,
                  error_code_from_number(wire_u64(value, AGENT_FIELD_ERROR_CODE, 0)), "%s",
                  wire_string(value, AGENT_FIELD_MESSAGE));
    else
        buffer_append(frame.tag == AGENT_DATA      ? &caller->data
                      : frame.tag == AGENT_STARTED ? &caller->started
                                                   : &caller->answer,
                      value.data, value.size);
    return frame.tag;
}

void caller_finish(struct caller *caller)
{
    enum agent_message type;

    do
        type = caller_step(caller);
    while (type != AGENT_DONE && type != AGENT_FAILED);
}

void caller_try(struct caller *caller, enum agent_message type, const struct caller_field *fields,
                const struct bytes *data)
{
    caller_send(caller, type, fields);
    if (data) {
        caller_send_data(caller, *data);
        caller_send_end(caller);
    }
    caller_finish(caller);
}

void caller_do(struct caller *caller, enum agent_message type, const struct caller_field *fields,
               const struct bytes *data)
{
    caller_try(caller, type, fields, data);
    assert_string_equal(caller->failure.message, "");
}

uint64_t caller_number(const struct caller *caller, enum agent_field field)
{
    return wire_u64(buffer_bytes(&caller->answer), field, UINT64_MAX);
}

const char *caller_shell(const char *command)
{
    static struct buffer output;
    AUTO_CALLER struct caller caller = caller_open();

    caller_do(&caller, AGENT_PROCESS_START,
              FIELDS(TEXT(COMMAND, command), NUMBER(FOLLOW, 1), NUMBER(UNLISTED, 1)), NULL);
    if (caller_number(&caller, AGENT_FIELD_EXIT_CODE) != 0)
        fail_msg("%s failed: %s", command, buffer_string(&caller.outputs[1]));
    output.size = 0;
    buffer_append(&output, caller.outputs[0].data, caller.outputs[0].size);
    return buffer_string(&output);
}
