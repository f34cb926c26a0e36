#include <string.h>

#include "cli/complete.h"
#include "testing.h"

#define COMPLETES(expected, ...) assert_completes(expected, (const char *[]){__VA_ARGS__, NULL})

/* `expected` has the words, or "<COLLECTION>" or "<files>", each with a blank after it. */
static void assert_completes(const char *expected, const char **words)
{
    AUTO(completion_free) struct completion completion;
    AUTO_BUFFER struct buffer found = {0};

    completion_find(&completion, (char **)words);
    for (char *rest = buffer_string(&completion.lines); *rest;) {
        const char *line = strsep(&rest, "\n");

        buffer_printf(&found, "%.*s ", (int)strcspn(line, "\t"), line);
    }
    if (completion.collection || completion.files)
        buffer_printf(&found, "<%s> ", completion.files ? "files" : completion.collection);
    assert_string_equal(buffer_string(&found), expected);
}

static void commands_and_families_complete(void **state)
{
    (void)state;
    COMPLETES("checkpoint checkpoints ", "checkp");
    COMPLETES("files ", "fil");
    COMPLETES("stat set ", "files", "s");
    COMPLETES("hibernate ", "help", "hib");
    COMPLETES("", "frobnicate", "");
}

static void options_and_their_values_complete(void **state)
{
    (void)state;
    COMPLETES("--disk --disk-only ", "create", "--dis");
    COMPLETES("--json ", "pool", "--j");
    COMPLETES("<checkpoints> ", "create", "--from", "");
    COMPLETES("<checkpoints> ", "create", "--from=re");
    COMPLETES("<secrets> ", "run", "--secret", "");
    COMPLETES("<files> ", "up", "--config", "");
    COMPLETES("", "create", "--nonsense=");
}

static void operands_are_counted_past_options(void **state)
{
    (void)state;
    COMPLETES("<sandboxes> ", "exec", "-itw", "/tmp", "--env=A=1", "-uroot", "");
    COMPLETES("<checkpoints> ", "rollback", "--json", "box", "");
    COMPLETES("<sandboxes> ", "rm", "one", "two", "");
    COMPLETES("<pools> ", "pool", "rm", "");
    COMPLETES("", "fork", "box", "");
    COMPLETES("zsh ", "completion", "z");
}

static void a_guests_command_line_has_none_of_our_options(void **state)
{
    (void)state;
    COMPLETES("<files> ", "exec", "box", "ls", "--t");
    COMPLETES("<files> ", "run", "--", "--t");
}

static void a_name_that_a_shell_would_act_on_is_left_out(void **state)
{
    AUTO(completion_free) struct completion completion = {.partial = ""};

    (void)state;
    completion_offer(&completion, "$(reboot)", "");
    completion_offer(&completion, "a b", "");
    completion_offer(&completion, "python:3.12", "two\nlines");
    assert_string_equal(buffer_string(&completion.lines), "python:3.12\ttwo\\nlines\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commands_and_families_complete),
        cmocka_unit_test(options_and_their_values_complete),
        cmocka_unit_test(operands_are_counted_past_options),
        cmocka_unit_test(a_guests_command_line_has_none_of_our_options),
        cmocka_unit_test(a_name_that_a_shell_would_act_on_is_left_out),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
