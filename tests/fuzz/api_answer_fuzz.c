/*
 * Any frames from an agent, in answer to each route. The input is a denser code than the wire's,
 * whose 32-bit sizes a fuzzer would seldom get right: a byte for the route, and then for each frame
 * a byte for its type and its value.
 */
#include <stdlib.h>

#include "daemon/api/stage_thread.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum value_kind {
    KIND_SMALL_NUMBER,
    KIND_NUMBER,
    KIND_STRING,
    KIND_BYTES,
    KIND_RECORD,
    KIND_COUNT,
};

enum {
    MAX_DEPTH = 3
};

static const char *const requests[][3] = {
    {"POST", "exec", "{\"command\":\"x\",\"max_output_bytes\":9}"},
    {"POST", "exec", "{\"command\":\"x\",\"stream\":true}"},
    {"POST", "code", "{\"code\":\"x\"}"},
    {"GET", "diff", ""},
    {"GET", "processes/1/output?stdout_offset=3", ""},
    {"GET", "processes", ""},
    {"GET", "contexts", ""},
    {"GET", "files?path=x&length=9", ""},
    {"GET", "files/list?path=x", ""},
    {"GET", "files/watch?path=x", ""},
    {"PUT", "files?path=x", "x"},
};

static struct bytes script;

static struct bytes take(size_t size)
{
    struct bytes taken = {script.data, MIN(size, script.size)};

    script = (struct bytes){script.data + taken.size, script.size - taken.size};
    return taken;
}

static uint8_t take_byte(void)
{
    return script.size > 0 ? *take(1).data : 0;
}

/* A record is fields up to a tag of 0. */
static void decode_value(struct buffer *out, enum value_kind kind, int depth)
{
    if (kind == KIND_SMALL_NUMBER) {
        buffer_append(out, &(uint64_t){take_byte()}, sizeof(uint64_t));
    } else if (kind != KIND_RECORD) {
        struct bytes value = take(kind == KIND_NUMBER ? sizeof(uint64_t) : take_byte());

        buffer_append(out, value.data, value.size);
        buffer_append(out, "", kind == KIND_STRING);
    } else {
        for (uint8_t tag; depth < MAX_DEPTH && (tag = take_byte()) != 0;) {
            size_t begun = wire_begin(out, tag);

            decode_value(out, take_byte() % KIND_COUNT, depth + 1);
            wire_end(out, begun);
        }
    }
}

static void follow_the_script(struct stream *daemon, const struct wire_field *frame)
{
    for (bool answered = frame->tag >= AGENT_DONE; !answered;) {
        enum agent_message type = AGENT_DONE + take_byte() % (AGENT_END - AGENT_DONE + 1);
        struct buffer value = {0};

        decode_value(&value, type == AGENT_DATA ? KIND_BYTES : KIND_RECORD, 0);
        answered = !stage_say(daemon, type, &value) || type == AGENT_DONE || type == AGENT_FAILED;
    }
}

static void play(struct bytes input)
{
    script = input;
    stage.agent = follow_the_script;

    const char *const *request = requests[take_byte() % ARRAY_SIZE(requests)];
    struct stage_reply *reply = stage_request(request[0], request[1], request[2]);
    script.size = 0;
    if (reply->status == 0)
        abort();
    stage_check_reply(reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    stage_thread_play(play, (struct bytes){data, size});
    return 0;
}
