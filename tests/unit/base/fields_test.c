#include "base/fields.h"
#include "testing.h"

static struct targets {
    const char *text;
    struct bytes bytes;
    bool flag;
    uint32_t number;
    int64_t duration_ms;
    int choice;
    json_object *list;
    json_object *map;
    json_object *env;
    json_object *object;
} got;

static const struct field fields[] = {
    {"text", FIELD_STRING, &got.text, .max = 4},
    {"bytes", FIELD_BYTES, .target = &got.bytes},
    {"flag", FIELD_BOOL, .target = &got.flag},
    {"number", FIELD_U32, &got.number, .min = 1, .max = 8},
    {"time_s", FIELD_SECONDS, .target = &got.duration_ms},
    {"choice", FIELD_CHOICE, &got.choice, .choices = (const char *const[]){"a", "b", "c", NULL}},
    {"list", FIELD_STRING_LIST, .target = &got.list},
    {"map", FIELD_STRING_MAP, .target = &got.map},
    {"env", FIELD_ENV, .target = &got.env},
    {"object", FIELD_OBJECT, .target = &got.object},
    {0},
};

static struct error err;

static json_object *parse(const char *text)
{
    json_object *body = json_parse_object(bytes_of_string(text), &err);

    assert_non_null(body);
    return body;
}

static void each_type_reaches_its_target(void **state)
{
    AUTO_JSON json_object *body =
        parse("{\"text\": \"four\", \"bytes\": \"a\\u0000b\", \"flag\": true, \"number\": 8.0,"
              "\"time_s\": 1.1, \"choice\": \"c\", \"list\": [\"x\"], \"map\": {\"=\": \"\"},"
              "\"env\": {\"A\": \"=\"}, \"object\": {\"a\": 1}}");

    (void)state;
    assert_ok(fields_read(body, fields, &err), &err);
    assert_string_equal(got.text, "four");
    assert_true(bytes_equal(got.bytes, (struct bytes){(const uint8_t *)"a\0b", 3}));
    assert_true(got.flag && got.number == 8 && got.duration_ms == 1100 && got.choice == 2);
    assert_true(json_length(got.list) == 1 && got.map && got.env && got.object);
}

static void null_is_absent_and_a_short_time_is_not_never(void **state)
{
    AUTO_JSON json_object *body = parse("{\"number\": null, \"time_s\": 1e-9}");

    (void)state;
    got = (struct targets){.number = 3};
    assert_ok(fields_read(body, fields, &err), &err);
    assert_int_equal(got.number, 3);
    assert_int_equal(got.duration_ms, 1);
    assert_int_equal(
        fields_read(body,
                    (const struct field[]){fields[4], {"number", FIELD_U32, .required = true}, {0}},
                    &err),
        -1);
    assert_error(&err, ERROR_INVALID, "\"number\" is required");
}

static void what_is_wrong_is_named(void **state)
{
    static const char *const cases[][2] = {
        {"{\"txet\": null}", "unknown field \"txet\"; this request takes: text, bytes"},
        {"{\"text\": 1}", "\"text\" must be a string"},
        {"{\"text\": \"fives\"}", "at most 4 bytes"},
        {"{\"text\": \"a\\u0000\"}", "without NUL"},
        {"{\"flag\": 1}", "true or false"},
        {"{\"number\": \"1\"}", "from 1 to 8"},
        {"{\"number\": 0}", "from 1 to 8"},
        {"{\"number\": 1.5}", "whole"},
        {"{\"number\": 4294967297}", "from 1 to 8"},
        {"{\"number\": true}", "from 1 to 8"},
        {"{\"time_s\": -1}", "seconds"},
        {"{\"time_s\": 1e999}", "seconds"},
        {"{\"choice\": \"a\\u0000\"}", "\"a\", \"b\" or \"c\""},
        {"{\"list\": \"x\"}", "array of strings"},
        {"{\"list\": [null]}", "array of strings"},
        {"{\"map\": {\"k\": 1}}", "\"k\" in field \"map\""},
        {"{\"env\": {\"A=B\": \"\"}}", "cannot name a variable"},
        {"{\"env\": {\"\": \"\"}}", "cannot name a variable"},
        {"{\"object\": []}", "an object"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_JSON json_object *body = parse(cases[i][0]);

        assert_int_equal(fields_read(body, fields, &err), -1);
        assert_error(&err, ERROR_INVALID, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_type_reaches_its_target),
        cmocka_unit_test(null_is_absent_and_a_short_time_is_not_never),
        cmocka_unit_test(what_is_wrong_is_named),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
