#include "daemon/api/output_reply.h"

#include "base/text.h"
#include "daemon/workspace/limits.h"

const char *const encoding_names[] = {
    [ENCODING_UTF8] = "utf-8", [ENCODING_BASE64] = "base64", NULL};

static const char *const stream_names[] = {[OUTPUT_STDOUT] = "stdout", [OUTPUT_STDERR] = "stderr"};

static json_object *encode(enum encoding encoding, struct bytes data)
{
    AUTO_BUFFER struct buffer text = {0};

    if (encoding == ENCODING_UTF8)
        return json_new_text(data);
    text_append_base64(&text, data);
    return json_object_new_string_len(buffer_string(&text), (int)text.size);
}

/* What is held, less a character that has only begun. */
static struct bytes whole_characters(const struct output_reply *reply, enum output_stream stream)
{
    struct bytes held = buffer_bytes(&reply->held[stream]);

    if (reply->encoding == ENCODING_UTF8)
        held.size -= text_unfinished_utf8(held);
    return held;
}

/* What is held, when no more will come. A character that the limit cut in two is left out. */
static struct bytes last_bytes(const struct output_reply *reply, enum output_stream stream)
{
    bool was_cut = reply->output.truncated && reply->output.next[stream] == reply->output.limit;

    return was_cut ? whole_characters(reply, stream) : buffer_bytes(&reply->held[stream]);
}

/* `data` is the start of what is held. */
static int send_held(struct output_reply *reply, enum output_stream stream, struct bytes data,
                     struct error *err)
{
    if (data.size == 0)
        return 0;

    json_object *event = call_new_event(stream_names[stream]);
    json_put_int(event, "offset", (int64_t)reply->held_offset[stream]);
    json_put_int(event, "bytes", (int64_t)data.size);
    json_put(event, "data", encode(reply->encoding, data));
    reply->held_offset[stream] += data.size;
    buffer_consume(&reply->held[stream], data.size);
    return call_event(reply->call, event, err);
}

static int send_gap(struct output_reply *reply, enum output_stream stream, uint64_t end,
                    struct error *err)
{
    if (send_held(reply, stream, buffer_bytes(&reply->held[stream]), err) < 0)
        return -1;

    json_object *event = call_new_event("gap");
    json_put_string(event, "stream", stream_names[stream]);
    json_put_int(event, "offset", (int64_t)reply->held_offset[stream]);
    json_put_int(event, "bytes", (int64_t)(end - reply->held_offset[stream]));
    reply->held_offset[stream] = end;
    return call_event(reply->call, event, err);
}

static int on_output(struct output *output, enum output_stream stream, uint64_t offset,
                     struct bytes data, struct error *err)
{
    struct output_reply *reply = CONTAINER_OF(output, struct output_reply, output);
    struct buffer *held = &reply->held[stream];

    if (reply->starved || (!reply->streamed && !call_hold_memory(reply->call, data.size))) {
        reply->starved = output->truncated = true;
        return 0;
    }
    if (offset > reply->held_offset[stream] + held->size &&
        send_gap(reply, stream, offset, err) < 0)
        return -1;
    buffer_append(held, data.data, data.size);
    return reply->streamed ? send_held(reply, stream, whole_characters(reply, stream), err) : 0;
}

struct output_reply output_reply_new(struct call *call, enum encoding encoding, bool streamed,
                                     uint32_t limit)
{
    uint64_t fallback = streamed ? OUTPUT_UNLIMITED : WORKSPACE_DEFAULT_OUTPUT;

    return (struct output_reply){
        .output = {.write = on_output, .limit = limit ? limit : fallback},
        .call = call,
        .encoding = encoding,
        .streamed = streamed,
    };
}

void output_reply_free(struct output_reply *reply)
{
    for (int stream = 0; stream < OUTPUT_STREAM_COUNT; stream++)
        buffer_free(&reply->held[stream]);
}

void output_reply_seek(struct output_reply *reply, enum output_stream stream, uint64_t offset)
{
    reply->output.next[stream] = reply->held_offset[stream] = offset;
}

int output_reply_flush(struct output_reply *reply, struct error *err)
{
    for (int stream = 0; stream < OUTPUT_STREAM_COUNT; stream++)
        if (send_held(reply, stream, last_bytes(reply, stream), err) < 0)
            return -1;
    return 0;
}

int output_reply_finish(struct output_reply *reply, const char *type, json_object *outcome,
                        struct error *err)
{
    AUTO_JSON json_object *members = outcome;

    if (!reply->streamed) {
        for (int stream = 0; stream < OUTPUT_STREAM_COUNT; stream++)
            json_put(members, stream_names[stream],
                     encode(reply->encoding, last_bytes(reply, stream)));
        return call_reply(reply->call, 200, TAKE(members));
    }
    if (output_reply_flush(reply, err) < 0)
        return -1;

    json_object *event = call_new_event(type);
    json_merge(event, members);
    return call_event(reply->call, event, err);
}
