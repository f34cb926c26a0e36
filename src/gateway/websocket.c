#include "gateway/websocket.h"

#include <limits.h>

/* RFC 6455, section 5.2. */
enum {
    FLAG_FINAL = 0x80,
    FLAGS_RESERVED = 0x70,
    FLAG_CONTROL = 0x08,
    OPCODE_CONTINUATION = 0,
    FLAG_MASKED = 0x80,
    LENGTH_IN_2_BYTES = 126,
    LENGTH_IN_8_BYTES = 127,
    SHORT_HEADER = 2,
};

struct frame {
    uint8_t flags; /* with the opcode */
    uint64_t length;
};

static size_t length_width(uint8_t code)
{
    return code == LENGTH_IN_8_BYTES   ? sizeof(uint64_t)
           : code == LENGTH_IN_2_BYTES ? sizeof(uint16_t)
                                       : 0;
}

static int read_header(struct stream *from, struct frame *frame, struct error *err)
{
    if (stream_fill_to(from, SHORT_HEADER, err) < 0)
        return -1;

    uint8_t code = stream_buffered(from).data[1];
    size_t width = length_width(code);
    if (stream_fill_to(from, SHORT_HEADER + width, err) < 0)
        return -1;

    const uint8_t *header = stream_buffered(from).data;
    *frame = (struct frame){header[0], width > 0 ? 0 : code};
    for (size_t i = 0; i < width; i++)
        frame->length = frame->length << CHAR_BIT | header[SHORT_HEADER + i];
    stream_consume(from, SHORT_HEADER + width);
    if (frame->flags & FLAGS_RESERVED || code & FLAG_MASKED || frame->length > INT64_MAX ||
        (frame->flags & FLAG_CONTROL && width > 0))
        return error_set(err, ERROR_INVALID, "a WebSocket frame is malformed or compressed");
    return 0;
}

/* Sends a header, and as much of the payload as there is yet. */
static int write_frame(struct stream *to, struct frame frame, struct bytes start, struct error *err)
{
    uint8_t code = frame.length > UINT16_MAX           ? LENGTH_IN_8_BYTES
                   : frame.length >= LENGTH_IN_2_BYTES ? LENGTH_IN_2_BYTES
                                                       : (uint8_t)frame.length;
    uint8_t header[SHORT_HEADER + sizeof(uint64_t)] = {frame.flags, code};
    size_t width = length_width(code);
    struct iovec parts[] = {{header, SHORT_HEADER + width}, {(void *)start.data, start.size}};

    for (size_t i = 0; i < width; i++)
        header[SHORT_HEADER + i] = (uint8_t)(frame.length >> (width - 1 - i) * CHAR_BIT);
    return stream_writev(to, parts, ARRAY_SIZE(parts), err);
}

/* A control frame is short, and may come between the frames of a message. */
static int copy_control(struct stream *from, struct stream *to, struct frame frame,
                        const struct mask *mask, struct error *err)
{
    AUTO_BUFFER struct buffer payload = {0};

    if (stream_fill_to(from, frame.length, err) < 0)
        return -1;
    mask_whole(mask, (struct bytes){stream_buffered(from).data, frame.length}, &payload);
    stream_consume(from, frame.length);
    return write_frame(to, frame, buffer_bytes(&payload), err);
}

/*
 * A message's last frame keeps its shape, and takes in what the mask held back. Of an earlier one
 * there is no knowing how much the mask will hold, so each piece goes as a frame of its own.
 */
static int copy_data(struct stream *from, struct stream *to, struct frame frame, struct mask *mask,
                     struct error *err)
{
    bool is_final = frame.flags & FLAG_FINAL, has_begun = false;
    struct frame out = {frame.flags, frame.length + mask_held(mask)};
    uint64_t left = frame.length;

    do {
        if (stream_fill_to(from, MIN(left, 1), err) < 0)
            return -1;

        struct bytes piece = stream_buffered(from);
        piece.size = MIN(piece.size, left);
        stream_consume(from, piece.size);
        left -= piece.size;
        piece = mask_next(mask, piece, is_final && left == 0);
        if (!is_final)
            out = (struct frame){has_begun ? OPCODE_CONTINUATION : frame.flags, piece.size};
        if ((is_final && has_begun ? stream_write(to, piece.data, piece.size, err)
                                   : write_frame(to, out, piece, err)) < 0)
            return -1;
        has_begun = true;
    } while (left > 0);
    return 0;
}

int websocket_copy_masked(struct stream *from, struct stream *to, struct mask *mask,
                          struct error *err)
{
    for (;;) {
        ssize_t count = stream_buffered(from).size > 0 ? 1 : stream_fill(from, err);
        struct frame frame;

        if (count <= 0)
            return (int)count;
        if (read_header(from, &frame, err) < 0 ||
            (frame.flags & FLAG_CONTROL ? copy_control(from, to, frame, mask, err)
                                        : copy_data(from, to, frame, mask, err)) < 0)
            return -1;
    }
}
