#include "daemon/workspace/output.h"

#include "daemon/workspace/records.h"
#include "daemon/workspace/workspace.h"

int output_on_frame(void *context, const struct wire_field *frame, struct error *err)
{
    struct output *output = context;
    struct bytes record = frame->value;
    uint64_t stream = wire_u64(record, AGENT_FIELD_STREAM, 0) - 1;
    struct bytes data = wire_bytes(record, AGENT_FIELD_DATA);

    if (frame->tag != AGENT_OUTPUT || stream >= OUTPUT_STREAM_COUNT || data.size > AGENT_MAX_DATA)
        return workspace_protocol_error(err);

    uint64_t next = output->next[stream];
    uint64_t offset = output->from_log ? (uint64_t)record_number(record, AGENT_FIELD_OFFSET) : next;
    uint64_t end = MIN(offset + data.size, output->limit);
    uint64_t start = MIN(MAX(offset, next), end);

    output->truncated |= offset + data.size > output->limit;
    /* An empty frame past the next byte tells of a gap that reaches the end of the log. */
    if (end <= next)
        return 0;
    output->next[stream] = end;
    return output->write(output, (enum output_stream)stream, start,
                         start == end ? (struct bytes){0}
                                      : (struct bytes){data.data + (start - offset), end - start},
                         err);
}

void output_put_limit(const struct output *output, struct buffer *request)
{
    if (output->limit != OUTPUT_UNLIMITED)
        wire_put_u64(request, AGENT_FIELD_OUTPUT_LIMIT, output->limit);
}
