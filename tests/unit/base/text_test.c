#include "base/text.h"

#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/wire.h"
#include "testing.h"

enum {
    ROUNDS = 5000
};

static void assert_converts(void (*convert)(struct buffer *, struct bytes), const char *input,
                            const char *expected)
{
    AUTO_BUFFER struct buffer out = {0};

    convert(&out, bytes_of_string(input));
    assert_string_equal(buffer_string(&out), expected);
}

static void invalid_utf8_is_replaced(void **state)
{
    (void)state;
    assert_converts(text_append_utf8, "é€😀", "é€😀");
    assert_converts(text_append_utf8, "a\xff!", "a\uFFFD!");
    assert_converts(text_append_utf8, "\xc0\xaf", "\uFFFD\uFFFD");           /* overlong */
    assert_converts(text_append_utf8, "\xed\xa0\x80", "\uFFFD\uFFFD\uFFFD"); /* a surrogate */
    assert_int_equal(text_unfinished_utf8(bytes_of_string("a\xf0\x9f\x98")), 3);
    assert_int_equal(text_unfinished_utf8(bytes_of_string("a😀")), 0);
}

static void printable_text_drives_no_terminal(void **state)
{
    (void)state;
    assert_converts(text_append_printable, "é\n\x1b[2J\xc2\x9b\xff", "é\\n\\x1b[2J\\xc2\\x9b\\xff");
}

static void any_bytes_become_valid_text_and_survive_base64(void **state)
{
    (void)state;
    assert_converts(text_append_base64, "fooba", "Zm9vYmE=");
    for (int round = 0; round < ROUNDS; round++) {
        uint8_t data[24];
        struct bytes input = {data, test_random_below(sizeof(data))};
        AUTO_BUFFER struct buffer text = {0};
        AUTO_BUFFER struct buffer encoded = {0};
        AUTO_BUFFER struct buffer decoded = {0};

        test_random_fill(data, sizeof(data));
        text_append_utf8(&text, input);
        assert_true(text_is_utf8(buffer_bytes(&text)));
        text_append_base64(&encoded, input);
        assert_true(text_decode_base64(&decoded, buffer_bytes(&encoded)));
        assert_true(bytes_equal(buffer_bytes(&decoded), input));
    }
}

static void numbers_are_parsed_strictly(void **state)
{
    static const char *const bad[] = {"", "-1", "+1", " 1", "1x", "18446744073709551616"};
    uint64_t value;

    (void)state;
    assert_true(text_parse_u64("18446744073709551615", &value) && value == UINT64_MAX);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_false(text_parse_u64(bad[i], &value));
}

static void times_are_rfc_3339(void **state)
{
    char text[CLOCK_TEXT_SIZE];

    (void)state;
    assert_string_equal(clock_format(1000000000123, text), "2001-09-09T01:46:40.123Z");
    assert_string_equal(clock_format(INT64_MAX, text), "9999-12-31T23:59:59.999Z");
}

static void json_is_one_object_and_nothing_else(void **state)
{
    static const char *const bad[] = {"", "[]", "null", "{", "{} {}", "{\"a\":1,}", "{\"\xff\":1}"};
    struct error err;
    AUTO_JSON json_object *good =
        json_parse_object(bytes_of_string("\uFEFF{\"a\":\r\n1}\r\n"), &err);

    (void)state;
    assert_int_equal(json_get_int(good, "a"), 1);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        assert_null(json_parse_object(bytes_of_string(bad[i]), &err));
        assert_error(&err, ERROR_INVALID, "invalid JSON");
    }
}

static void json_may_hold_any_text_and_is_no_less_strict_for_it(void **state)
{
    static const char *const bad[] = {"{\"a\":\"\u00e9\",}", "{\"a\":\"\\\u00e9\"}",
                                      "{\"a\":\u00e9}"};
    struct error err;
    AUTO_JSON json_object *good =
        json_parse_object(bytes_of_string("{\"\u00e9\":\"\u00e9\U0001F407\"}"), &err);

    (void)state;
    assert_non_null(good);
    assert_string_equal(json_get_string(good, "\u00e9"), "\u00e9\U0001F407");
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_null(json_parse_object(bytes_of_string(bad[i]), &err));
}

static void a_record_that_is_cut_short_reads_as_absent(void **state)
{
    AUTO_BUFFER struct buffer record = {0};

    (void)state;
    wire_put(&record, 1, "a\0b", 4);
    wire_put_u64(&record, 2, 42);
    assert_int_equal(wire_u64(buffer_bytes(&record), 2, 7), 42);
    assert_int_equal(wire_u64(buffer_bytes(&record), 1, 7), 7);
    assert_null(wire_string(buffer_bytes(&record), 1));
    for (size_t size = 0; size < record.size; size++)
        assert_int_equal(wire_u64((struct bytes){record.data, size}, 2, 7), 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(invalid_utf8_is_replaced),
        cmocka_unit_test(printable_text_drives_no_terminal),
        cmocka_unit_test(any_bytes_become_valid_text_and_survive_base64),
        cmocka_unit_test(numbers_are_parsed_strictly),
        cmocka_unit_test(times_are_rfc_3339),
        cmocka_unit_test(json_is_one_object_and_nothing_else),
        cmocka_unit_test(json_may_hold_any_text_and_is_no_less_strict_for_it),
        cmocka_unit_test(a_record_that_is_cut_short_reads_as_absent),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
