/* Any bytes from a client: as they are, and with a Content-Length that fits, to reach the fields.
 */
#include <string.h>

#include "daemon/api/stage_thread.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void agree_to_all(struct stream *daemon, const struct wire_field *frame)
{
    bool streams =
        frame->tag == AGENT_FILE_READ || frame->tag == AGENT_ARCHIVE_READ ||
        frame->tag == AGENT_FILE_WATCH ||
        (frame->tag == AGENT_PROCESS_START && wire_u64(frame->value, AGENT_FIELD_FOLLOW, false));
    struct buffer record = {0};

    if (frame->tag >= AGENT_DONE)
        return;
    wire_put_u64(&record, AGENT_FIELD_SIZE, 100);
    if (streams)
        stage_say_bytes(daemon, AGENT_STARTED, buffer_bytes(&record));
    stage_say(daemon, frame->tag == AGENT_PORT_CONNECT ? AGENT_FAILED : AGENT_DONE, &record);
}

static void play(struct bytes input)
{
    const uint8_t *head_end = memmem(input.data, input.size, "\r\n\r\n", 4);
    AUTO_BUFFER struct buffer request = {0};

    stage.agent = agree_to_all;
    stage_check_reply(stage_send_raw(input));
    if (!head_end)
        return;

    size_t head_size = (size_t)(head_end - input.data);
    size_t body_size = input.size - head_size - 4;
    buffer_append(&request, input.data, head_size);
    buffer_printf(&request, "\r\nContent-Length: %zu", body_size);
    buffer_append(&request, head_end, body_size + 4);
    stage_check_reply(stage_send_raw(buffer_bytes(&request)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    stage_thread_play(play, (struct bytes){data, size});
    return 0;
}
