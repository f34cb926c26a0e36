#include "broker/registry/protocol.h"

int registry_receive(struct stream *link, struct wire_field *frame, struct error *err)
{
    if (stream_read_frame(link, REGISTRY_MAX_FRAME, frame, err) < 0)
        return -1;
    if (frame->tag != REGISTRY_FAILED)
        return 0;

    const char *message = wire_string(frame->value, REGISTRY_FIELD_MESSAGE);
    return error_set(err, error_code_from_number(wire_u64(frame->value, REGISTRY_FIELD_CODE, 0)),
                     "%s", message ? message : "it failed");
}

int registry_send_want(struct stream *link, const char *digest, uint64_t size, struct error *err)
{
    AUTO_BUFFER struct buffer request = {0};

    wire_put_string(&request, REGISTRY_FIELD_DIGEST, digest);
    wire_put_u64(&request, REGISTRY_FIELD_SIZE, size);
    return stream_write_frame(link, REGISTRY_WANT, buffer_bytes(&request), err);
}

void registry_send_failure(struct stream *link, const struct error *failure)
{
    AUTO_BUFFER struct buffer record = {0};
    struct error ignored;

    wire_put_u64(&record, REGISTRY_FIELD_CODE, failure->code);
    wire_put_string(&record, REGISTRY_FIELD_MESSAGE, failure->message);
    stream_write_frame(link, REGISTRY_FAILED, buffer_bytes(&record), &ignored);
}
