#include "emulator/greeting.h"

#include <string.h>

#include "base/fiber.h"
#include "base/id.h"
#include "emulator/mux.h"

enum {
    PADDING_SIZE = 2 * MUX_MAX_DATA
};

struct greeting {
    struct stream *link;
    struct buffer bytes;
};

/* If this fails, so does the read beside it. */
static void write_greeting(void *argument)
{
    struct greeting *greeting = argument;
    struct error ignored;

    stream_write(greeting->link, greeting->bytes.data, greeting->bytes.size, &ignored);
}

static int fill(struct stream *link, struct error *err)
{
    ssize_t count = stream_fill(link, err);

    if (count == 0)
        return error_set(err, ERROR_CLOSED, "the link was closed");
    return count < 0 ? -1 : 0;
}

static int skip_past(struct stream *link, const struct id *id, struct error *err)
{
    while (clock_now_ms() < link->deadline) {
        if (fill(link, err) < 0)
            return -1;

        struct bytes seen = stream_buffered(link);
        const uint8_t *found = memmem(seen.data, seen.size, id->text, ID_LENGTH);
        if (found) {
            stream_consume(link, (size_t)(found - seen.data) + ID_LENGTH);
            return 0;
        }
        stream_consume(link, seen.size - MIN(seen.size, ID_LENGTH));
    }
    return error_set(err, ERROR_TIMEOUT, "timed out");
}

int greeting_send(struct stream *link, struct error *err)
{
    struct greeting greeting = {.link = link};
    struct fiber_group writer = {0};
    struct id id = id_new();

    memset(buffer_reserve(&greeting.bytes, PADDING_SIZE), MUX_PADDING, PADDING_SIZE);
    greeting.bytes.size = PADDING_SIZE;
    buffer_append(&greeting.bytes, id.text, ID_LENGTH);

    fiber_group_spawn(&writer, write_greeting, &greeting);
    int result = skip_past(link, &id, err);
    fiber_group_wait(&writer);
    buffer_free(&greeting.bytes);
    return result;
}

int greeting_answer(struct stream *link, struct error *err)
{
    for (;;) {
        struct bytes seen = stream_buffered(link);
        const uint8_t *padding = seen.size > 0 ? memrchr(seen.data, MUX_PADDING, seen.size) : NULL;
        size_t after = padding ? (size_t)(seen.data + seen.size - padding) - 1 : 0;

        if (after == ID_LENGTH) {
            stream_consume(link, seen.size);
            return stream_write(link, padding + 1, ID_LENGTH, err);
        }
        stream_consume(link, padding && after < ID_LENGTH ? seen.size - after - 1 : seen.size);
        if (fill(link, err) < 0)
            return -1;
    }
}
