/* What a process or a code cell writes, on its way from the agent to a consumer. */
#pragma once

#include "base/error.h"
#include "base/wire.h"

#define OUTPUT_UNLIMITED UINT64_MAX

enum output_stream {
    OUTPUT_STDOUT,
    OUTPUT_STDERR,
    OUTPUT_STREAM_COUNT,
};

/* A consumer embeds it. Whatever the agent sends, `write` sees no byte twice and none past `limit`.
 */
struct output {
    int (*write)(struct output *output, enum output_stream stream, uint64_t offset,
                 struct bytes data, struct error *err);
    uint64_t limit;                     /* for each stream */
    uint64_t next[OUTPUT_STREAM_COUNT]; /* offsets */
    bool from_log;                      /* it may have gaps */
    bool truncated;
};

/* A frame_handler for a `struct output`, which takes only AGENT_OUTPUT. */
int output_on_frame(void *context, const struct wire_field *frame, struct error *err);

/* Asks the agent to send no more than is wanted. */
void output_put_limit(const struct output *output, struct buffer *request);
