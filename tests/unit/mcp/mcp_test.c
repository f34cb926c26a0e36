/* The MCP server with no daemon behind it, and the pieces that its tools are made of. */
#include "in_fiber.h"

#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "mcp/clip.h"
#include "mcp/edit.h"
#include "mcp/server.h"

#define REQUEST(method, params) "{\"id\":1,\"method\":\"" method "\",\"params\":" params "}\n"
#define CALL(tool, arguments)                                                                      \
    REQUEST("tools/call", "{\"name\":\"" tool "\",\"arguments\":" arguments "}")
#define VERSION(date) "{\"_meta\":{\"io.modelcontextprotocol/protocolVersion\":\"" date "\"}}"

static struct buffer sent;
static int connections;
static struct error err;

static int record(struct bytes line, struct error *unused)
{
    (void)unused;
    buffer_append(&sent, line.data, line.size);
    return 0;
}

static int fail_to_connect(void *context, struct error *why)
{
    (void)context;
    connections++;
    return error_set(why, ERROR_UNAVAILABLE, "there is no daemon");
}

/* Sends the input in pieces of random sizes, and returns all the replies. */
static const char *converse(const char *input)
{
    AUTO(client_close) struct client client = client_at("/nonexistent");
    struct boxes boxes = {.client = &client, .connect = fail_to_connect};
    struct mcp_server server = {.boxes = &boxes, .instructions = "be good", .send = record};

    sent.size = 0;
    connections = 0;
    boxes_init(&boxes);
    for (struct bytes rest = bytes_of_string(input); rest.size > 0;) {
        size_t size = 1 + test_random_below(rest.size);

        mcp_feed(&server, (struct bytes){rest.data, size});
        rest = (struct bytes){rest.data + size, rest.size - size};
    }
    assert_ok(mcp_finish(&server, -1, &err), &err);
    boxes_close(&boxes);
    return buffer_string(&sent);
}

static void assert_reply(const char *input, const char *part)
{
    const char *reply = converse(input);

    if (!strstr(reply, part) || strchr(reply, '\n') != reply + sent.size - 1)
        fail_msg("%s was answered with %s", input, reply);
}

static void set_up_and_run(void *test)
{
    ((void (*)(void))test)();
    buffer_free(&sent);
}

static void the_clients_version_is_taken_if_it_is_known(void)
{
    assert_reply(REQUEST("initialize", "{\"protocolVersion\":\"2024-11-05\"}"),
                 "\"protocolVersion\":\"2024-11-05\"");
    assert_reply(REQUEST("initialize", "{\"protocolVersion\":\"2099-01-01\"}"),
                 "\"protocolVersion\":\"2025-11-25\"");
    assert_reply(REQUEST("server/discover", VERSION("2026-07-28")), "\"supportedVersions\"");
    assert_reply(REQUEST("tools/list", VERSION("2026-07-28")), "\"resultType\":\"complete\"");
    assert_reply(REQUEST("tools/list", VERSION("2099-01-01")), "-32022");
    assert_null(strstr(converse(REQUEST("tools/list", "{}")), "resultType"));
    assert_int_equal(connections, 0);
}

static void a_bad_message_gets_its_code_and_stops_nothing(void)
{
    assert_reply("{\"id\":", "\"id\":null,\"error\":{\"code\":-32700");
    assert_reply("[]\n", "-32600");
    assert_reply("{\"id\":1}\n", "\"id\":1,\"error\":{\"code\":-32600");
    assert_reply("{\"id\":null,\"method\":\"ping\"}\n", "-32600");
    assert_reply(REQUEST("resources/list", "{}"), "-32601");
    assert_reply(CALL("set_network", "{}"), "-32602");
    assert_reply(CALL("fork", "[]"), "-32602");
    assert_non_null(strstr(converse("}\n" REQUEST("ping", "{}")), "\"id\":1,\"result\":{}"));
}

static void notifications_replies_and_blank_lines_get_no_answer(void)
{
    assert_reply("\xef\xbb\xbf{\"method\":\"notifications/initialized\"}\r\n\r\n"
                 "{\"method\":\"notifications/cancelled\",\"params\":{\"requestId\":7}}\n"
                 "{\"id\":1,\"result\":{}}\n{\"id\":\"x\",\"method\":\"ping\"}\r\n",
                 "{\"jsonrpc\":\"2.0\",\"id\":\"x\",\"result\":{}}");
}

static void bad_arguments_are_explained_to_the_model_and_reach_no_daemon(void)
{
    static const char *const cases[][2] = {
        {CALL("run_command", "{}"), "\\\"command\\\" is required"},
        {CALL("run_command", "{\"command\":\"x\",\"network\":{}}"), "unknown field"},
        {CALL("fork", "{\"network\":{\"allow\":[\"*\"]}}"), "unknown field"},
        {CALL("fork", "{\"count\":0}"), "whole number from 1"},
        {CALL("run_code", "{\"code\":\"\",\"language\":\"c\"}"), "python"},
        {CALL("checkpoint", "{\"sandbox\":\"work\"}"), "the sandboxes are: main"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_reply(cases[i][0], cases[i][1]);
        assert_non_null(strstr(buffer_string(&sent), "\"isError\":true"));
        assert_int_equal(connections, 0);
    }
}

static void a_missing_daemon_is_tried_again_at_each_call(void)
{
    assert_non_null(strstr(converse(CALL("fork", "{}") CALL("fork", "{}")), "there is no daemon"));
    assert_int_equal(connections, 2);
}

static void a_clip_keeps_both_ends_in_whole_characters(void **state)
{
    (void)state;
    for (int round = 0; round < 500; round++) {
        AUTO_CLIP struct clip clip = {.limit = 8 + test_random_below(60)};
        AUTO_BUFFER struct buffer whole = {0};
        AUTO_BUFFER struct buffer out = {0};

        for (uint64_t pieces = test_random_below(12); pieces > 0; pieces--) {
            size_t start = whole.size;

            for (uint64_t count = 1 + test_random_below(8); count > 0; count--)
                buffer_printf(&whole, "%s",
                              (const char *[]){"a", "b", "é", "𝄞"}[test_random_below(4)]);
            clip_add(&clip, (struct bytes){whole.data + start, whole.size - start});
        }
        clip_render(&clip, &out);
        if (whole.size <= clip.limit) {
            assert_string_equal(buffer_string(&out), buffer_string(&whole));
            continue;
        }

        const char *text = buffer_string(&out);
        size_t head = strcspn(text, "\n");
        const char *tail = strrchr(text, '\n') + 1;
        AUTO_FREE char *told = alloc_printf(" %zu bytes", whole.size - head - strlen(tail));

        assert_true(text_is_utf8(buffer_bytes(&out)));
        assert_in_range(head + strlen(tail), clip.limit - 6, clip.limit);
        assert_memory_equal(text, whole.data, head);
        assert_string_equal(tail, buffer_string(&whole) + whole.size - strlen(tail));
        assert_non_null(strstr(text, told));
    }
}

static void an_edit_changes_only_what_it_names(void **state)
{
    static const struct {
        const char *before, *old_text, *new_text;
        bool everywhere;
        const char *after, *problem;
    } cases[] = {
        {"a\nb\xff\n", "b", "", .after = "a\n\xff\n"},
        {"aXaX", "a", "aa", true, .after = "aaXaaX"},
        {"a\r\nb\r\nc", "a\nb", "x\ny", .after = "x\r\ny\r\nc"},
        {"a\r\nb\r\n", "b", "b\nc", .after = "a\r\nb\r\nc\r\n"},
        {"a\r\nb\nc", "b\nc", "d\ne", .after = "a\r\nd\ne"},
        {"x\na\na", "a", "b", .problem = "line 2 and again at line 3"},
        {"aaa", "aa", "b", .problem = "again"},
        {"a", "b", "c", .problem = "not in the file"},
        {"", "b", "c", .problem = "not in the file"},
        {"a", "", "c", .problem = "empty"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct edit edit = {bytes_of_string(cases[i].old_text), bytes_of_string(cases[i].new_text),
                            .everywhere = cases[i].everywhere};
        AUTO_BUFFER struct buffer out = {0};

        assert_int_equal(edit_apply(&edit, bytes_of_string(cases[i].before), &out, &err),
                         cases[i].problem ? -1 : 0);
        if (cases[i].problem)
            assert_error(&err, ERROR_INVALID, cases[i].problem);
        else
            assert_string_equal(buffer_string(&out), cases[i].after);
    }
}

static void only_an_image_that_a_model_would_take_is_passed_on(void **state)
{
    AUTO(answer_free) struct answer answer = {0};
    AUTO_FREE char *large = alloc_printf("GIF89a%*s", ANSWER_LARGEST_IMAGE, "");

    (void)state;
    answer_add_image(&answer, bytes_of_string("<svg/>"));
    answer_add_image(&answer, bytes_of_string(large));
    answer_add_image(&answer, bytes_of_string("\xff\xd8\xff"));
    assert_string_equal(json_text(answer.images),
                        "[{\"type\":\"image\",\"mimeType\":\"image/jpeg\",\"data\":\"/9j/\"}]");
    assert_non_null(strstr(buffer_string(&answer.text), "not a PNG"));
    assert_non_null(strstr(buffer_string(&answer.text), "scale it down"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FIBER(the_clients_version_is_taken_if_it_is_known),
        IN_FIBER(a_bad_message_gets_its_code_and_stops_nothing),
        IN_FIBER(notifications_replies_and_blank_lines_get_no_answer),
        IN_FIBER(bad_arguments_are_explained_to_the_model_and_reach_no_daemon),
        IN_FIBER(a_missing_daemon_is_tried_again_at_each_call),
        cmocka_unit_test(a_clip_keeps_both_ends_in_whole_characters),
        cmocka_unit_test(an_edit_changes_only_what_it_names),
        cmocka_unit_test(only_an_image_that_a_model_would_take_is_passed_on),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
