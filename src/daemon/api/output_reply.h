/*
 * A process's or a cell's output as JSON: gathered for one reply, or sent as events as it comes.
 * As text, no character is ever split between two events.
 */
#pragma once

#include "daemon/api/call.h"
#include "daemon/workspace/output.h"

enum encoding {
    ENCODING_UTF8,
    ENCODING_BASE64,
};

/* The encodings' names, for FIELD_CHOICE. */
extern const char *const encoding_names[];

struct output_reply {
    struct output output; /* for the workspace to write to */
    struct call *call;
    enum encoding encoding;
    bool streamed;
    bool starved; /* its caller may gather no more */

    /* All of a stream if it is gathered, and otherwise the start of a character. */
    struct buffer held[OUTPUT_STREAM_COUNT];
    uint64_t held_offset[OUTPUT_STREAM_COUNT];
};

/* A `limit` of 0 is the default: none if it is streamed. */
struct output_reply output_reply_new(struct call *call, enum encoding encoding, bool streamed,
                                     uint32_t limit);
void output_reply_free(struct output_reply *reply);

/* Where a stream starts, if not at 0. */
void output_reply_seek(struct output_reply *reply, enum output_stream stream, uint64_t offset);

/* Sends what is held, once no more can follow it. */
int output_reply_flush(struct output_reply *reply, struct error *err);

/*
 * Ends the reply with `outcome`'s members, and takes it over: in a last event of this type, or
 * beside "stdout" and "stderr".
 */
int output_reply_finish(struct output_reply *reply, const char *type, json_object *outcome,
                        struct error *err);
