/* The input is what a builder prints, in pieces of the size that its first byte gives. */
#include <stdlib.h>

#include "daemon/build/transcript.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int drop(void *context, json_object *event, struct error *err)
{
    (void)context;
    (void)err;
    json_object_put(event);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_JSON json_object *stages = json_tokener_parse(
        "[[{\"line\": 1, \"text\": \"FROM a\"}, null, {\"line\": 2, \"text\": \"RUN b\"}],"
        "[{\"line\": 3, \"text\": \"FROM c\"}]]");
    AUTO(transcript_free) struct transcript transcript = {.stages = stages, .listen = drop};
    struct error err;

    for (size_t at = 1; at < size; at += data[0] + 1)
        transcript_feed(&transcript, (struct bytes){data + at, MIN(size - at, data[0] + 1U)}, &err);
    transcript_finish(&transcript, &err);
    transcript_blame(&transcript, ERROR_INVALID, NULL, &err);
    if (transcript.steps_run > size || transcript.steps_cached > size)
        abort();
    return 0;
}
