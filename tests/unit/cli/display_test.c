/* Tables, trees, amounts, and the escaping that keeps a guest from driving the terminal. */
#include <pty.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "testing.h"

#include "base/fd.h"
#include "base/fiber.h"
#include "cli/lineage.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/table.h"
#include "cli/units.h"

static void columns_line_up_with_wide_characters_and_escapes(void **state)
{
    AUTO_TABLE struct table table = table_new("NAME,NOTE");
    AUTO_BUFFER struct buffer text = {0};

    (void)state;
    table_add(&table, "日本");
    table_addf(&table, "%d", 1);
    table_add(&table, "\033[2J\n");
    table_add(&table, "");
    table_render(&table, &text);
    assert_string_equal(buffer_string(&text), "NAME        NOTE\n"
                                              "日本        1\n"
                                              "\\x1b[2J\\n\n");
}

static void text_keeps_only_its_tabs_and_line_ends(void **state)
{
    AUTO_BUFFER struct buffer text = {0};

    (void)state;
    output_append_text(&text, bytes_of_string("a\tb\r\nover\rwritten\n\033]0;title\a\xc2\x9b\xff"));
    assert_string_equal(buffer_string(&text),
                        "a\tb\nover\\x0dwritten\n\\x1b]0;title\\x07\\xc2\\x9b\\xff");
}

static void json_has_no_control_characters_and_the_same_meaning(void **state)
{
    const char *hostile = "\033\x7f\xc2\x9b\xc2\xa0";
    AUTO_JSON json_object *object = json_object_new_object();
    AUTO_BUFFER struct buffer text = {0};
    struct error err;

    (void)state;
    json_put_string(object, "k", hostile);
    output_append_json(&text, json_text(object));
    assert_string_equal(buffer_string(&text), "{\"k\":\"\\u001b\\u007f\\u009b\xc2\xa0\"}");

    AUTO_JSON json_object *again = json_parse_object(buffer_bytes(&text), &err);
    assert_string_equal(json_get_string(again, "k"), hostile);
}

static void amounts_read_well(void **state)
{
    const int64_t new_year_2026_ms = INT64_C(1767225600000);

    (void)state;
    assert_string_equal(units_size(0).text, "0 B");
    assert_string_equal(units_size(1536).text, "1.5 KiB");
    assert_string_equal(units_size(2 * GIB).text, "2 GiB");
    assert_string_equal(units_duration(40).text, "40 ms");
    assert_string_equal(units_duration(150000).text, "2.5 min");
    assert_string_equal(units_relative("2026-01-01T02:00:00.000Z", new_year_2026_ms).text,
                        "in 2 h");
    assert_string_equal(units_relative("2025-12-31T23:59:30.5Z", new_year_2026_ms).text,
                        "30 s ago");
    assert_string_equal(units_relative(NULL, new_year_2026_ms).text, "-");
}

static void assert_drawing(const char *focus, const char *expected)
{
    AUTO_JSON json_object *checkpoints =
        json_tokener_parse("[{'id':'c1','name':'base','sandbox':'s1','size_bytes':2048},"
                           " {'id':'c2','parent':'c1','sandbox':'gone'},"
                           " {'id':'c3','parent':'c2'}]");
    AUTO_JSON json_object *sandboxes =
        json_tokener_parse("[{'id':'s1','name':'\\u001b','state':'running','checkpoint':'c2'},"
                           " {'id':'s2','state':'paused','checkpoint':'c2','parent':'s1'},"
                           " {'id':'s3','state':'running','checkpoint':'c3','parent':'s1'},"
                           " {'id':'s4','state':'crashed','parent':'gone'}]");
    AUTO_BUFFER struct buffer text = {0};

    lineage_draw(checkpoints, sandboxes, focus, &text);
    assert_string_equal(buffer_string(&text), expected);
}

static void the_tree_shows_checkpoints_and_forks(void **state)
{
    (void)state;
    assert_drawing(NULL, "checkpoint c1 base (2 KiB, of \\x1b)\n"
                         "then checkpoint c2 (0 B)\n"
                         "├── checkpoint c3 (0 B)\n"
                         "│   └── sandbox s3 (running, forked from \\x1b)\n"
                         "└── sandbox s1 \\x1b (running)\n"
                         "    └── sandbox s2 (paused)\n"
                         "sandbox s4 (crashed)\n");
    assert_drawing("s4", "sandbox s4 (crashed)\n");
}

static void stay_half_done(void *unused)
{
    (void)unused;
    progress_begin("copying \033x");
    progress_count(512 * MIB, 1024 * MIB);
    wait_ms(10 * MS_PER_S);
}

static void a_long_transfer_draws_a_bar_on_its_terminal(void **state)
{
    AUTO_BUFFER struct buffer screen = {0};
    AUTO_FD int terminal = -1;
    pid_t child = forkpty(&terminal, NULL, NULL, NULL);
    char letter;

    (void)state;
    assert_true(child >= 0);
    if (child == 0) {
        setenv("TERM", "xterm", true);
        fiber_run(stay_half_done, NULL);
        _exit(0);
    }
    while (!strstr(buffer_string(&screen), "MiB") && read(terminal, &letter, 1) == 1)
        buffer_append(&screen, &letter, 1);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    assert_non_null(
        strstr(buffer_string(&screen), "\rcopying \\x1bx... [==========          ] 50%, 512 MiB"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_transfer_draws_a_bar_on_its_terminal),
        cmocka_unit_test(columns_line_up_with_wide_characters_and_escapes),
        cmocka_unit_test(text_keeps_only_its_tabs_and_line_ends),
        cmocka_unit_test(json_has_no_control_characters_and_the_same_meaning),
        cmocka_unit_test(amounts_read_well),
        cmocka_unit_test(the_tree_shows_checkpoints_and_forks),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
