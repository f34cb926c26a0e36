#include "daemon/workspace/workspace.h"

#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "daemon/users/approval.h"

enum {
    LONGEST_EXCERPT = 1024
};

int workspace_approve(const struct workspace *workspace, const char *action,
                      json_object *(*describe)(const void *what), const void *what,
                      struct error *err)
{
    const struct sandbox *sandbox = workspace->sandbox;

    if (!workspace->caller)
        return 0;
    if (approval_is_needed(sandbox->daemon) &&
        approval_ask(sandbox->daemon, workspace->caller, action, sandbox, describe(what), err) < 0)
        return -1;
    usage_add(sandbox, TOTAL_COMMANDS, 1);
    return 0;
}

json_object *workspace_describe_context(const struct guest_context *context)
{
    json_object *request = json_object_new_object();

    json_put_string(request, "cwd", context->cwd);
    json_put_string(request, "user", context->user);
    json_put(request, "env", json_object_get(context->env));
    return request;
}

int workspace_open(const struct workspace *workspace, struct guest *guest, struct error *err)
{
    if (guest_open(guest, workspace->sandbox, err) < 0)
        return -1;
    guest->stream.cancel_fd = workspace->client_fd;
    workspace_allow_silence(guest, WORKSPACE_ANSWER_MS);
    return 0;
}

void workspace_allow_silence(struct guest *guest, int64_t hardware_ms)
{
    guest->stream.idle_ms = daemon_deadline(guest->sandbox->daemon, hardware_ms) - clock_now_ms();
}

void workspace_allow(struct guest *guest, int64_t timeout_ms)
{
    int64_t with_grace = daemon_deadline(guest->sandbox->daemon, WORKSPACE_GRACE_MS) + timeout_ms;

    guest->stream.idle_ms = 0;
    guest->stream.deadline = timeout_ms > 0 ? with_grace : NO_DEADLINE;
}

int workspace_tell(const struct workspace *workspace, enum agent_message type,
                   const struct buffer *request, struct error *err)
{
    AUTO_GUEST struct guest guest = {0};

    if (workspace_open(workspace, &guest, err) < 0)
        return -1;
    guest.stream.deadline = clock_deadline(guest.stream.idle_ms);
    return guest_call(&guest, type, buffer_bytes(request), NULL, err);
}

ssize_t workspace_read_bytes(void *context, void *data, size_t size, struct error *err)
{
    struct bytes *unsent = context;

    (void)err;
    size = MIN(size, unsent->size);
    if (size == 0)
        return 0;
    memcpy(data, unsent->data, size);
    *unsent = (struct bytes){unsent->data + size, unsent->size - size};
    return (ssize_t)size;
}

int workspace_send_data(struct guest *guest, struct data_source *source, struct error *err)
{
    AUTO_FREE uint8_t *piece = alloc_resize(NULL, AGENT_MAX_DATA, 1);
    ssize_t count;

    while ((count = source->read(source->context, piece, AGENT_MAX_DATA, err)) > 0) {
        if (guest_send(guest, AGENT_DATA, (struct bytes){piece, (size_t)count}, err) < 0)
            return -1;
        source->total += (uint64_t)count;
    }
    return count < 0 ? -1 : guest_send(guest, AGENT_END, (struct bytes){0}, err);
}

int workspace_receive(struct guest *guest, frame_handler *handle, void *context,
                      struct bytes *answer, struct error *err)
{
    struct wire_field frame;

    while (guest_receive(guest, &frame, err) == 0) {
        if (frame.tag == AGENT_DONE) {
            if (answer)
                *answer = frame.value;
            return 0;
        }

        int64_t before = clock_now_ms();
        if (handle(context, &frame, err) < 0)
            return -1;
        if (guest->stream.deadline != NO_DEADLINE)
            guest->stream.deadline += clock_now_ms() - before;
    }
    return -1;
}

int workspace_protocol_error(struct error *err)
{
    return error_set(err, ERROR_CRASHED, "the sandbox's agent broke its protocol");
}

void workspace_put_nonzero(struct buffer *request, enum agent_field tag, uint64_t value)
{
    if (value != 0)
        wire_put_u64(request, tag, value);
}

json_object *workspace_excerpt(const char *text)
{
    if (!text)
        return NULL;

    struct bytes start = {(const uint8_t *)text, strnlen(text, LONGEST_EXCERPT)};
    AUTO_BUFFER struct buffer cut = {0};

    if (text[start.size] == '\0')
        return json_new_text(start);
    buffer_append(&cut, start.data, start.size - text_unfinished_utf8(start));
    buffer_printf(&cut, "...");
    return json_new_text(buffer_bytes(&cut));
}
