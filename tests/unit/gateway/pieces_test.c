/* What must not depend on how bytes are split: masking, WebSocket frames and the TLS hello. */
#include "testing.h"

#include <string.h>

#include "gateway/harness.h"
#include "gateway/hello.h"
#include "gateway/websocket.h"

enum {
    ROUNDS = 2000,
    SECRETS = 3,
    MAX_SECRET = 6,
    RECORD_HEADER = 5,
};

/* So few letters that secrets occur, overlap and nearly occur all the time. */
static void add_random_text(struct buffer *text, const char *alphabet, size_t size)
{
    while (size-- > 0)
        buffer_append(text, &alphabet[test_random_below(strlen(alphabet))], 1);
}

struct sample {
    struct mask mask;
    struct buffer text, expected;
};

static void sample_free(struct sample *sample)
{
    mask_free(&sample->mask);
    buffer_free(&sample->text);
    buffer_free(&sample->expected);
}

static struct sample random_sample(size_t most)
{
    struct sample sample = {0};

    add_random_text(&sample.text, "aaabbb:\n", 1 + test_random_below(most));
    buffer_append(&sample.expected, sample.text.data, sample.text.size);
    for (size_t i = 0; i < SECRETS; i++) {
        AUTO_BUFFER struct buffer secret = {0};

        add_random_text(&secret, i == 0 ? "aaabbb:" : "ab", 2 + test_random_below(MAX_SECRET));
        mask_add(&sample.mask, buffer_string(&secret));
        for (size_t at = 0; at + secret.size <= sample.text.size; at++)
            if (memcmp(sample.text.data + at, secret.data, secret.size) == 0)
                memset(sample.expected.data + at, '*', secret.size);
    }
    return sample;
}

static struct bytes take_some(struct bytes *rest, size_t most)
{
    size_t size = 1 + test_random_below(most);
    struct bytes piece = {rest->data, MIN(size, rest->size)};

    *rest = (struct bytes){rest->data + piece.size, rest->size - piece.size};
    return piece;
}

static void masking_agrees_with_a_search_of_the_whole_and_never_holds_a_line(void **state)
{
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        AUTO(sample_free) struct sample sample = random_sample(200);
        AUTO_BUFFER struct buffer got = {0};

        for (struct bytes rest = buffer_bytes(&sample.text); rest.size > 0;) {
            struct bytes piece = take_some(&rest, 12);
            struct bytes out = mask_next(&sample.mask, piece, rest.size == 0);

            buffer_append(&got, out.data, out.size);
            assert_true(mask_held(&sample.mask) <
                        (piece.data[piece.size - 1] == '\n' ? 1 : sample.mask.longest));
        }
        assert_true(bytes_equal(buffer_bytes(&got), buffer_bytes(&sample.expected)));
    }
}

static void what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one(void **state)
{
    AUTO_MASK struct mask right = {0}, wrong = {0};

    (void)state;
    mask_add(&right, "hunter2");
    mask_add(&wrong, "letmein");
    assert_int_equal(mask_next(&right, bytes_of_string("is it hunt"), false).size,
                     mask_next(&wrong, bytes_of_string("is it hunt"), false).size);
}

/* A stream that reads `input` in small pieces, and writes to `output`. */
struct memory {
    struct stream_layer layer;
    struct bytes input;
    struct buffer output;
};

static ssize_t read_memory(struct stream_layer *layer, void *data, size_t size, struct error *err)
{
    struct bytes piece =
        take_some(&CONTAINER_OF(layer, struct memory, layer)->input, MIN(size, 40));

    (void)err;
    memcpy(data, piece.data, piece.size);
    return (ssize_t)piece.size;
}

static int write_memory(struct stream_layer *layer, const struct iovec *parts, size_t count,
                        struct error *err)
{
    (void)err;
    for (size_t i = 0; i < count; i++)
        buffer_append(&CONTAINER_OF(layer, struct memory, layer)->output, parts[i].iov_base,
                      parts[i].iov_len);
    return 0;
}

static void add_frames(struct buffer *frames, struct bytes message, size_t most)
{
    for (uint8_t opcode = 1; message.size > 0; opcode = 0) {
        struct bytes piece = take_some(&message, most);
        bool is_long = piece.size >= 126;
        uint8_t header[] = {opcode | (message.size == 0 ? 0x80 : 0), is_long ? 126 : piece.size,
                            piece.size >> 8, piece.size & 0xff};

        buffer_append(frames, header, is_long ? 4 : 2);
        buffer_append(frames, piece.data, piece.size);
    }
}

static void join_frames(struct bytes frames, struct buffer *message)
{
    for (size_t at = 0; at < frames.size;) {
        const uint8_t *header = frames.data + at;
        size_t start = header[1] == 126 ? 4 : 2;
        size_t size = header[1] == 126 ? (size_t)header[2] << 8 | header[3] : header[1];

        assert_int_equal(header[0], (at == 0) | (at + start + size == frames.size ? 0x80 : 0));
        buffer_append(message, header + start, size);
        at += start + size;
    }
}

static void websocket_messages_are_masked_across_frames(void **state)
{
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        AUTO(sample_free) struct sample sample = random_sample(400);
        AUTO_BUFFER struct buffer frames = {0}, got = {0};
        AUTO(stream_close) struct stream stream = STREAM_CLOSED;
        struct error err;

        add_frames(&frames, buffer_bytes(&sample.text), round % 2 ? 10 : 500);

        struct memory memory = {{read_memory, write_memory}, .input = buffer_bytes(&frames)};
        stream.layer = &memory.layer;
        assert_ok(websocket_copy_masked(&stream, &stream, &sample.mask, &err), &err);
        join_frames(buffer_bytes(&memory.output), &got);
        buffer_free(&memory.output);
        assert_true(bytes_equal(buffer_bytes(&got), buffer_bytes(&sample.expected)));
    }
}

static void a_hello_is_found_however_it_is_cut_into_records(void **state)
{
    AUTO_BUFFER struct buffer hello = {0};
    struct egress_host name;

    (void)state;
    harness_hello(&hello, "Example.com");
    for (size_t most = 1; most < 2 * hello.size; most *= 2) {
        struct bytes rest = {hello.data + RECORD_HEADER, hello.size - RECORD_HEADER};
        AUTO_BUFFER struct buffer records = {0};

        while (rest.size > 0) {
            struct bytes piece = take_some(&rest, most);

            assert_int_equal(hello_parse(buffer_bytes(&records), &name), HELLO_INCOMPLETE);
            buffer_append(&records, (uint8_t[]){22, 3, 1, piece.size >> 8, piece.size & 0xff},
                          RECORD_HEADER);
            buffer_append(&records, piece.data, piece.size);
        }
        assert_int_equal(hello_parse(buffer_bytes(&records), &name), HELLO_NAMED);
        assert_string_equal(name.text, "example.com");
    }
}

static void a_hello_cannot_hide_its_name(void **state)
{
    static uint8_t endless[HELLO_MAX_SIZE] = {22, 3, 1, 0xff, 0xff, 1};
    AUTO_BUFFER struct buffer hello = {0}, after_alert = {0};
    struct egress_host name;

    (void)state;
    harness_hello(&hello, "a.test-b.test");
    buffer_append(&after_alert, (uint8_t[]){21, 3, 1, 0, 2, 1, 90}, RECORD_HEADER + 2);
    buffer_append(&after_alert, hello.data, hello.size);
    assert_int_equal(hello_parse(buffer_bytes(&after_alert), &name), HELLO_MALFORMED);

    *(char *)memmem(hello.data, hello.size, "-b.test", strlen("-b.test")) = '\0';
    assert_int_equal(hello_parse(buffer_bytes(&hello), &name), HELLO_MALFORMED);
    assert_int_equal(hello_parse((struct bytes){endless, sizeof(endless)}, &name), HELLO_MALFORMED);
    assert_int_equal(hello_parse(bytes_of_string("S"), &name), HELLO_NOT_TLS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(masking_agrees_with_a_search_of_the_whole_and_never_holds_a_line),
        cmocka_unit_test(what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one),
        cmocka_unit_test(websocket_messages_are_masked_across_frames),
        cmocka_unit_test(a_hello_is_found_however_it_is_cut_into_records),
        cmocka_unit_test(a_hello_cannot_hide_its_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
