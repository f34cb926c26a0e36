/* What E2B's rules, names, magics and keys mean to Hutch. */
#include "testing.h"

#include <fcntl.h>
#include <string.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "e2b/control/rules.h"
#include "e2b/control/templates.h"
#include "e2b/envd/magics.h"
#include "e2b/keys.h"
#include "egress/policy.h"

static struct error err;

static json_object *translate(const char *allow, const char *deny, bool denies_all)
{
    AUTO_JSON json_object *allow_out = json_tokener_parse(allow);
    AUTO_JSON json_object *deny_out = json_tokener_parse(deny);

    return e2b_rules_translate(&(struct e2b_egress){allow_out, deny_out, denies_all}, &err);
}

static void assert_policy(json_object *policy, const char *expected)
{
    assert_string_equal(json_text(policy), expected);
    json_object_put(policy);
}

static void the_network_is_open_unless_all_is_denied(void **state)
{
    (void)state;
    assert_policy(translate("[]", "[]", false), "{\"allow\":[\"*\"],\"deny\":[]}");
    assert_policy(translate("[]", "[]", true), "{\"allow\":[],\"deny\":[]}");
    assert_policy(translate("[\"example.com\", \"192.0.2.9/24\"]", "[\"0.0.0.0/0\"]", false),
                  "{\"allow\":[\"example.com\",\"192.0.2.0/24\"],\"deny\":[]}");
    assert_policy(translate("[\"0.0.0.0/0\"]", "[\"192.0.2.1\"]", false),
                  "{\"allow\":[\"*\"],\"deny\":[]}");
}

static void add_rules(struct egress_rules *rules, json_object *list)
{
    for (size_t i = 0; i < json_length(list); i++)
        assert_ok(egress_rules_add_json(rules, json_object_array_get_idx(list, i), &err), &err);
}

/* Three ranges of each kind, within one /24, judged by the daemon's own rules. Nothing is dialled.
 */
static void an_allowed_range_beats_a_denied_one(void **state)
{
    (void)state;
    for (int round = 0; round < 50; round++) {
        AUTO_JSON json_object *allow = json_object_new_array(), *deny = json_object_new_array();
        bool listed[2][256] = {0};

        for (int i = 0; i < 6; i++) {
            int first = (int)test_random_below(256), spare = (int)test_random_below(8);
            AUTO_FREE char *range = alloc_printf("203.0.113.%d/%d", first, 32 - spare);

            json_object_array_add(i % 2 ? deny : allow, json_object_new_string(range));
            for (int last = 0; last < 256; last++)
                listed[i % 2][last] |= last >> spare == first >> spare;
        }

        AUTO_JSON json_object *made =
            e2b_rules_translate(&(struct e2b_egress){allow, deny, false}, &err);
        AUTO_POLICY struct egress_policy policy = {.allows_all = true};
        add_rules(&policy.allow, json_get(made, "allow", json_type_array));
        add_rules(&policy.deny, json_get(made, "deny", json_type_array));
        for (int last = 0; last < 256; last++) {
            AUTO_FREE char *text = alloc_printf("203.0.113.%d:443", last);
            struct egress_target target;

            assert_ok(egress_target_parse(&target, text, &err), &err);
            assert_int_equal(egress_judge_target(&policy, &target).allowed,
                             listed[0][last] || !listed[1][last]);
        }
    }
}

static void ranges_of_ipv6_are_rules_too_within_a_limit(void **state)
{
    AUTO_JSON json_object *made = translate("[\"2001:db8::/33\"]", "[\"2001:db8::/32\"]", false);
    AUTO_POLICY struct egress_policy policy = {0};

    (void)state;
    add_rules(&policy.deny, json_get(made, "deny", json_type_array));
    assert_string_equal(json_text(json_get(made, "deny", json_type_array)),
                        "[\"[2001:db8:8000::/33]\"]");
    assert_null(translate("[\"2001:db8:1::1\", \"2001:db8:2::1\", \"2001:db8:3::1\", "
                          "\"2001:db8:4::1\"]",
                          "[\"2001:db8::/32\"]", false));
    assert_error(&err, ERROR_INVALID, "deny all traffic instead");
}

static void a_header_goes_only_to_a_host_that_is_allowed(void **state)
{
    AUTO_JSON json_object *policy = translate("[\"*.example.com\", \"Example.org\"]", "[]", true);

    (void)state;
    assert_true(e2b_rules_allow(policy, "api.example.com"));
    assert_true(e2b_rules_allow(policy, "example.org"));
    assert_false(e2b_rules_allow(policy, "example.com"));
    assert_false(e2b_rules_allow(policy, "notexample.com"));
    assert_false(e2b_rules_allow(policy, "api.example.org"));
}

static void a_template_is_found_by_name_and_tag(void **state)
{
    AUTO_JSON json_object *list = json_tokener_parse(
        "[{\"name\": null}, {\"name\": \"e2b.mine\"}, {\"name\": \"e2b.t0123abcd.app.v1.0\"},"
        " {\"name\": \"e2b.s00000000.app.default\"}]");
    struct e2b_template found;

    (void)state;
    assert_ok(e2b_template_find(&found, list, "team/App:v1.0", &err), &err);
    assert_string_equal(found.serial, "0123abcd");
    assert_ok(e2b_template_find(&found, list, "app", &err), &err);
    assert_int_equal(found.kind, E2B_KIND_SNAPSHOT);
    assert_int_equal(e2b_template_find(&found, list, "example.com/app", &err), -1);
    assert_error(&err, ERROR_NOT_FOUND, "was not found");
    assert_int_equal(
        e2b_template_set_name(&found, "twenty-four-letters-long:and-twenty-five-more-here", &err),
        -1);
    assert_error(&err, ERROR_INVALID, "too long");
}

static void only_a_line_of_magic_is_rewritten(void **state)
{
    AUTO_FREE char *code = e2b_rewrite_magic("if a:\r\n  %matplotlib inline\r\nb", 2);
    AUTO_FREE char *command = e2b_rewrite_magic("!echo \"\\\"", 1);

    (void)state;
    assert_string_equal(code, "if a:\r\n  pass\r\nb");
    assert_non_null(strstr(command, "call(\"echo \\\"\\\\\\\"\", "));
    assert_null(e2b_rewrite_magic("a\n!= b", 2));
    assert_null(e2b_rewrite_magic("%pipe", 1));
    assert_null(e2b_rewrite_magic("!ls", 0));
    assert_null(e2b_rewrite_magic("!ls", 2));
}

static void a_key_is_made_once_and_read_as_people_save_it(void **state)
{
    AUTO_FREE char *path = alloc_printf("%s/new/e2b.key", test_folder());
    AUTO_FREE char *made = e2b_key_load(path, &err);
    AUTO_FREE char *saved = alloc_printf("\xef\xbb\xbf\r\n %s \r\n\r\n", made);
    const char *const refused[] = {"", "short\n", "e2b_00000000000000000000; echo\n"};

    (void)state;
    assert_int_equal(strlen(made), strlen("e2b_") + 40);
    assert_ok(file_write(AT_FDCWD, path, bytes_of_string(saved), 0600, &err), &err);

    AUTO_FREE char *again = e2b_key_load(path, &err);
    assert_string_equal(again, made);
    assert_string_not_equal(e2b_token_for(made, E2B_TOKEN_ACCESS, "a").text,
                            e2b_token_for(made, E2B_TOKEN_TRAFFIC, "a").text);
    for (size_t i = 0; i < ARRAY_SIZE(refused); i++) {
        assert_ok(file_write(AT_FDCWD, path, bytes_of_string(refused[i]), 0600, &err), &err);
        assert_null(e2b_key_load(path, &err));
        assert_error(&err, ERROR_INVALID, "must hold only an API key");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_network_is_open_unless_all_is_denied),
        cmocka_unit_test(an_allowed_range_beats_a_denied_one),
        cmocka_unit_test(ranges_of_ipv6_are_rules_too_within_a_limit),
        cmocka_unit_test(a_header_goes_only_to_a_host_that_is_allowed),
        cmocka_unit_test(a_template_is_found_by_name_and_tag),
        cmocka_unit_test(only_a_line_of_magic_is_rewritten),
        cmocka_unit_test(a_key_is_made_once_and_read_as_people_save_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
