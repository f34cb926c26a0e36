#include "dockerfile/ignore.h"

#include <regex.h>
#include <string.h>

#include "base/alloc.h"
#include "testing.h"

static json_object *patterns_of(const char *text)
{
    struct error err;
    json_object *patterns = ignore_parse(bytes_of_string(text), &err);

    assert_non_null(patterns);
    return patterns;
}

static bool excludes(const char *text, const char *path)
{
    AUTO_JSON json_object *patterns = patterns_of(text);

    return ignore_excludes(patterns, path);
}

static void patterns_are_cleaned_however_the_file_was_saved(void **state)
{
    AUTO_JSON json_object *patterns = patterns_of("\xef\xbb\xbf.env\r\n# note\r\n\r\n  /a//b/ \r\n"
                                                  "./c/../d\r\n! e/\r\n.\r\n!\r\nlast");

    (void)state;
    assert_string_equal(json_text(patterns), "[\".env\",\"a/b\",\"d\",\"!e\",\"last\"]");
}

static void patterns_mean_what_they_do_in_docker(void **state)
{
    static const struct {
        const char *patterns;
        const char *path;
        bool excluded;
    } cases[] = {
        {"*.md", "a.md", true},
        {"*.md", "docs/a.md", false},
        {"**/*.md", "a.md", true},
        {"**/*.md", "docs/x/a.md", true},
        {"build", "build/x/y", true},
        {"build", "builder", false},
        {"build", "src/build", false},
        {"*/temp*", "a/temporary/x", true},
        {"*/temp*", "a/b/temp", false},
        {"a/**", "a", false},
        {"a/**", "a/b/c", true},
        {"temp?", "temp\xc3\xa9", true},
        {"[a-c]x", "bx", true},
        {"[^a-c]x", "bx", false},
        {"\\*", "*", true},
        {"\\*", "a", false},
        {"*.md\n!README*.md\nREADME-secret.md", "README.md", false},
        {"*.md\n!README*.md\nREADME-secret.md", "README-secret.md", true},
        {"*\n!src", "src/main.c", false},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        if (excludes(cases[i].patterns, cases[i].path) != cases[i].excluded)
            fail_msg("\"%s\" on %s", cases[i].patterns, cases[i].path);
}

/* Each piece of a pattern, with the regular expression that Docker makes of it. */
static void matching_agrees_with_regular_expressions(void **state)
{
    static const char *const pieces[][2] = {
        {"a", "a"},         {"b", "b"},        {"a/b", "a/b"},          {"?", "[^/]"},
        {"*a", "[^/]*a"},   {"[ab]", "[ab]"},  {"*/b", "[^/]*/b"},      {"**/a", "(.*/)?a"},
        {"**b", "(.*/)?b"}, {"a/?", "a/[^/]"}, {"b/**/a", "b/(.*/)?a"},
    };
    static const char *const names[] = {"a", "b", "ab", "ba", "aa"};
    size_t matched = 0;

    (void)state;
    for (int round = 0; round < 2000; round++) {
        AUTO_BUFFER struct buffer pattern = {0}, expression = {0}, path = {0};
        regex_t model;

        buffer_printf(&expression, "^");
        for (uint64_t i = test_random_below(3); i < 3; i++) {
            const char *const *piece = pieces[test_random_below(ARRAY_SIZE(pieces))];

            buffer_printf(&pattern, "%s", piece[0]);
            buffer_printf(&expression, "%s", piece[1]);
        }
        buffer_printf(&expression, "(/.*)?$");
        for (uint64_t i = test_random_below(4); i < 4; i++)
            buffer_printf(&path, "%s%s", path.size ? "/" : "", names[test_random_below(5)]);

        assert_int_equal(regcomp(&model, buffer_string(&expression), REG_EXTENDED), 0);

        bool expected = regexec(&model, buffer_string(&path), 0, NULL, 0) == 0;
        regfree(&model);
        matched += expected;
        if (excludes(buffer_string(&pattern), buffer_string(&path)) != expected)
            fail_msg("\"%s\" on %s", buffer_string(&pattern), buffer_string(&path));
    }
    assert_in_range(matched, 100, 1900);
}

static void an_excluded_folder_is_entered_only_for_an_exception(void **state)
{
    AUTO_JSON json_object *some = patterns_of("*\n!src/main/*.c");
    AUTO_JSON json_object *any = patterns_of("*\n!**/*.c");

    (void)state;
    assert_true(ignore_may_include_below(some, "src"));
    assert_true(ignore_may_include_below(some, "src/main"));
    assert_false(ignore_may_include_below(some, "sr"));
    assert_false(ignore_may_include_below(some, "node_modules"));
    assert_true(ignore_may_include_below(any, "node_modules"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_are_cleaned_however_the_file_was_saved),
        cmocka_unit_test(patterns_mean_what_they_do_in_docker),
        cmocka_unit_test(matching_agrees_with_regular_expressions),
        cmocka_unit_test(an_excluded_folder_is_entered_only_for_an_exception),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
