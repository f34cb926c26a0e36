/* The encodings of E2B's protocol, however their bytes are cut into pieces. */
#include "testing.h"

#include <string.h>

#include "e2b/pieces.h"
#include "e2b/wire/envelope.h"
#include "e2b/wire/gzip.h"
#include "e2b/wire/multipart.h"
#include "e2b/wire/timestamp.h"

#define FORM_TYPE "multipart/form-data; charset=utf-8; boundary=\"edge\""

static struct error err;

/* Writes "name|filename|content;" for each part. */
static int read_form(struct bytes body, size_t step, struct buffer *out)
{
    struct pieces input = pieces_of(body, step);
    AUTO(e2b_multipart_free) struct e2b_multipart form = {0};
    int more;

    assert_ok(e2b_multipart_init(&form, FORM_TYPE, &input.source, &err), &err);
    while ((more = e2b_multipart_next(&form, &err)) > 0) {
        buffer_printf(out, "%s|%s|", form.name, form.filename ? form.filename : "-");
        if (pieces_gather(&form.source, out, &err) < 0)
            return -1;
        buffer_printf(out, ";");
    }
    return more;
}

static void a_form_keeps_content_that_is_nearly_a_boundary(void **state)
{
    static const char *const scraps[] = {"\r\n", "\r\n--", "\r\n--edg", "--", "\r", "x--edge", "y"};

    (void)state;
    for (int round = 0; round < 300; round++) {
        AUTO_BUFFER struct buffer body = {0}, expected = {0}, found = {0};

        buffer_printf(&body, "%s", round % 2 ? "preamble\r\n" : "");
        for (uint64_t parts = 1 + test_random_below(3); parts > 0; parts--) {
            buffer_printf(&body, "--edge\r\ncontent-disposition: form-data; name=file\r\n\r\n");
            buffer_printf(&expected, "file|-|");
            for (uint64_t count = test_random_below(8); count > 0; count--) {
                const char *scrap = scraps[test_random_below(ARRAY_SIZE(scraps))];

                buffer_printf(&body, "%s", scrap);
                buffer_printf(&expected, "%s", scrap);
            }
            buffer_printf(&body, "\r\n");
            buffer_printf(&expected, ";");
        }
        buffer_printf(&body, "--edge--");
        assert_ok(read_form(buffer_bytes(&body), 1 + test_random_below(40), &found), &err);
        assert_string_equal(buffer_string(&found), buffer_string(&expected));

        body.size = test_random_below(body.size);
        assert_int_equal(read_form(buffer_bytes(&body), 7, &found), -1);
        assert_error(&err, ERROR_INVALID, "ends before its last boundary");
    }
}

static void a_filename_is_read_as_the_sdks_write_it(void **state)
{
    const char *body = "--edge\r\nContent-Type: text/plain\r\nContent-Disposition: form-data; "
                       "filename=\"a; name=%22b%22 \\\\ 100%\"; name=\"file\"\r\n\r\n\r\n--edge--";
    AUTO_BUFFER struct buffer found = {0};

    (void)state;
    assert_ok(read_form(bytes_of_string(body), 3, &found), &err);
    assert_string_equal(buffer_string(&found), "file|a; name=\"b\" \\ 100%|;");
}

static void a_form_needs_a_boundary_and_short_headers(void **state)
{
    AUTO(e2b_multipart_free) struct e2b_multipart form = {0};
    AUTO_BUFFER struct buffer body = {0}, found = {0};

    (void)state;
    assert_int_equal(e2b_multipart_init(&form, "multipart/form-data", NULL, &err), -1);
    assert_error(&err, ERROR_INVALID, "needs a boundary");
    buffer_printf(&body, "--edge\r\nLong: %40000s\r\n\r\n\r\n--edge--", "");
    assert_int_equal(read_form(buffer_bytes(&body), 1000, &found), -1);
    assert_error(&err, ERROR_INVALID, "headers are longer");
}

static void append_gzip(struct buffer *out, struct bytes plain)
{
    z_stream zlib = {.next_in = (uint8_t *)plain.data, .avail_in = (uInt)plain.size};

    deflateInit2(&zlib, 1, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
    zlib.avail_out = (uInt)deflateBound(&zlib, plain.size);
    zlib.next_out = buffer_reserve(out, zlib.avail_out);
    assert_int_equal(deflate(&zlib, Z_FINISH), Z_STREAM_END);
    out->size += zlib.total_out;
    deflateEnd(&zlib);
}

static int inflate_all(struct bytes packed, size_t step, struct buffer *out)
{
    struct pieces input = pieces_of(packed, step);
    AUTO(e2b_gzip_free) struct e2b_gzip gzip;

    e2b_gzip_init(&gzip, &input.source);
    return pieces_gather(&gzip.source, out, &err);
}

static void gzip_is_inflated_whole_or_fails(void **state)
{
    AUTO_BUFFER struct buffer plain = {0}, packed = {0}, found = {0};

    (void)state;
    buffer_printf(&plain, "%1000000s", "the end");
    append_gzip(&packed, (struct bytes){plain.data, 10});
    append_gzip(&packed, (struct bytes){plain.data + 10, plain.size - 10});
    for (size_t step = 1; step < 100000; step *= 17, found.size = 0) {
        assert_ok(inflate_all(buffer_bytes(&packed), step, &found), &err);
        assert_true(bytes_equal(buffer_bytes(&found), buffer_bytes(&plain)));
    }
    assert_int_equal(inflate_all((struct bytes){packed.data, packed.size - 1}, 999, &found), -1);
    assert_error(&err, ERROR_INVALID, "cut short");
    packed.data[packed.size - 6] ^= 1;
    assert_int_equal(inflate_all(buffer_bytes(&packed), 999, &found), -1);
    assert_error(&err, ERROR_INVALID, "damaged");
}

static int count_messages(const void *data, size_t size, size_t step)
{
    struct pieces input = pieces_of((struct bytes){data, size}, step);
    struct e2b_envelopes envelopes = {.input = &input.source};

    for (int count = 0;; count++) {
        AUTO_JSON json_object *message = NULL;

        if (e2b_envelope_read(&envelopes, &message, &err) < 0)
            return -1;
        if (!message)
            return count;
        assert_int_equal(json_get_int(message, "a"), 1);
    }
}

static void envelopes_are_read_whole_or_fail(void **state)
{
    AUTO_JSON json_object *message = json_tokener_parse("{\"a\": 1}");
    AUTO_BUFFER struct buffer two = {0};

    (void)state;
    e2b_envelope_append(&two, 0, message);
    assert_memory_equal(two.data, "\0\0\0\0\7{\"a\":1}", 12);
    e2b_envelope_append(&two, 0, message);
    for (size_t size = 0; size <= two.size; size++)
        assert_int_equal(count_messages(two.data, size, 1 + size % 5),
                         size % 12 ? -1 : (int)(size / 12));
    assert_int_equal(count_messages("\0\xff\xff\xff\xff", 5, 5), -1);
    assert_error(&err, ERROR_TOO_LARGE, "past the limit");
    assert_int_equal(count_messages("\1\0\0\0\2{}", 7, 5), -1);
    assert_error(&err, ERROR_INVALID, "compressed");
}

static void times_are_read_in_any_zone(void **state)
{
    int64_t wall_ms;

    (void)state;
    assert_true(e2b_timestamp_parse("1970-01-01T00:00:01.5Z", &wall_ms));
    assert_int_equal(wall_ms, 1500);
    assert_true(e2b_timestamp_parse("1970-01-01T01:30:00.123999+01:30", &wall_ms));
    assert_int_equal(wall_ms, 123);
    assert_false(e2b_timestamp_parse("1970-01-01T00:00:00", &wall_ms));
    assert_false(e2b_timestamp_parse("1970-01-01T00:00:00Z!", &wall_ms));
    assert_false(e2b_timestamp_parse(NULL, &wall_ms));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_form_keeps_content_that_is_nearly_a_boundary),
        cmocka_unit_test(a_filename_is_read_as_the_sdks_write_it),
        cmocka_unit_test(a_form_needs_a_boundary_and_short_headers),
        cmocka_unit_test(gzip_is_inflated_whole_or_fails),
        cmocka_unit_test(envelopes_are_read_whole_or_fail),
        cmocka_unit_test(times_are_read_in_any_zone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
