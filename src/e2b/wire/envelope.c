#include "e2b/wire/envelope.h"

#include <arpa/inet.h>
#include <string.h>

enum {
    HEADER_SIZE = 5
};

/* Stops short of `size` only at the end of the input. */
static int take(struct e2b_envelopes *envelopes, size_t size, struct buffer *out, struct error *err)
{
    struct bytes *rest = &envelopes->rest;

    while (out->size < size) {
        if (rest->size == 0 && envelopes->input->next(envelopes->input, rest, err) < 0)
            return -1;
        if (rest->size == 0)
            break;

        size_t step = MIN(size - out->size, rest->size);
        buffer_append(out, rest->data, step);
        *rest = (struct bytes){rest->data + step, rest->size - step};
    }
    return 0;
}

int e2b_envelope_read(struct e2b_envelopes *envelopes, json_object **message, struct error *err)
{
    AUTO_BUFFER struct buffer header = {0};
    AUTO_BUFFER struct buffer text = {0};
    uint32_t size;

    *message = NULL;
    if (take(envelopes, HEADER_SIZE, &header, err) < 0)
        return -1;
    if (header.size == 0)
        return 0;
    if (header.size < HEADER_SIZE)
        return error_set(err, ERROR_INVALID, "the stream ends within a message's header");
    if (header.data[0] != 0)
        return error_set(err, ERROR_INVALID,
                         "a message has the flags %#x; compressed messages are not supported",
                         header.data[0]);
    memcpy(&size, header.data + 1, sizeof(size));
    size = ntohl(size);
    if (size > E2B_MAX_MESSAGE)
        return error_set(err, ERROR_TOO_LARGE, "a message of %u bytes is past the limit of %d",
                         size, E2B_MAX_MESSAGE);
    if (take(envelopes, size, &text, err) < 0)
        return -1;
    if (text.size < size)
        return error_set(err, ERROR_INVALID, "the stream ends within a message");
    *message = json_parse_object(buffer_bytes(&text), err);
    return *message ? 0 : -1;
}

void e2b_envelope_append(struct buffer *out, uint8_t flags, json_object *message)
{
    struct bytes text = bytes_of_string(json_text(message));
    uint32_t size = htonl((uint32_t)text.size);

    buffer_append(out, &flags, sizeof(flags));
    buffer_append(out, &size, sizeof(size));
    buffer_append(out, text.data, text.size);
}
