#include <fcntl.h>
#include <string.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "config/file.h"
#include "config/settings.h"
#include "host/accounts.h"
#include "testing.h"

#define AUTO_CONFIG AUTO(config_free)

enum {
    ADA = 1001,
    BOB = 1002,
    RESEARCH = 77,
};

static struct error err;

static int find_made_up(const char *text, owner_id *owner, struct error *failure)
{
    if (strcmp(text, "user:ada") == 0)
        *owner = ADA;
    else if (strcmp(text, "group:research") == 0)
        *owner = OWNER_GROUP + RESEARCH;
    else if (strncmp(text, "group:hutch-", strlen("group:hutch-")) == 0)
        *owner = OWNER_GROUP + (owner_id)strlen(text);
    else
        return error_set(failure, ERROR_INVALID, "there is no %s", text);
    return 0;
}

static int parse(struct config *config, const char *text)
{
    accounts_delegate(find_made_up);
    settings_apply_defaults(config);
    return config_parse(config, bytes_of_string(text), "/etc/hutch", &err);
}

static void owners_are_written_and_read_back(void **state)
{
    static const char *const malformed[] = {
        "", "1000", "user:", "user:-1", "user:4294967295", "group:4294967296", "User:1", "user:1 "};
    owner_id owner;

    (void)state;
    for (int round = 0; round < 1000; round++) {
        owner_id made = (owner_id)test_random_below(UINT32_MAX) + (round % 2 ? OWNER_GROUP : 0);

        assert_true(owner_parse(owner_text(made).text, &owner));
        assert_int_equal(owner, made);
        assert_int_equal(owner_is_group(owner), round % 2);
    }
    for (size_t i = 0; i < ARRAY_SIZE(malformed); i++)
        assert_false(owner_parse(malformed[i], &owner));
}

static void names_come_from_the_host(void **state)
{
    AUTO_FREE char *root = accounts_describe(0);
    AUTO_FREE char *nameless = accounts_describe(OWNER_GROUP + 4000000000);
    owner_id owner;

    (void)state;
    accounts_delegate(NULL);
    assert_string_equal(root, "user:root");
    assert_string_equal(nameless, "group:4000000000");
    assert_ok(accounts_find("group:root", &owner, &err), &err);
    assert_int_equal(owner, OWNER_GROUP);
    assert_int_equal(accounts_find("user:no-such-account", &owner, &err), -1);
    assert_error(&err, ERROR_INVALID, "this host has no user \"no-such-account\"");
}

static void an_owners_quota_lies_over_the_common_one(void **state)
{
    AUTO_CONFIG struct config config = {0};

    (void)state;
    assert_ok(parse(&config, "\xef\xbb\xbf[quota user:ada]\r\nsandboxes = Unlimited\r\ncpus = 0\r\n"
                             "ceiling_allow = *\r\n\r\n"
                             "[quota]\r\nsandboxes = 5\r\npooled = 2\r\n"
                             "ceiling_allow = example.com\r\nceiling_deny = example.org\r\n"
                             "[quota user:0]\r\ncpus = 9"),
              &err);

    struct quota quota = users_config_quota(&config.users, ADA, false);
    assert_int_equal(quota.limits[QUOTA_SANDBOXES], QUOTA_UNLIMITED);
    assert_int_equal(quota.limits[QUOTA_CPUS], 0);
    assert_int_equal(quota.limits[QUOTA_POOLED], 2);
    assert_string_equal(quota.ceiling.allow.items[0].text, "*");
    assert_string_equal(quota.ceiling.deny.items[0].text, "example.org");

    quota = users_config_quota(&config.users, BOB, false);
    assert_int_equal(quota.limits[QUOTA_SANDBOXES], 5);
    assert_int_equal(quota.limits[QUOTA_CPUS], QUOTA_UNLIMITED);
    assert_string_equal(quota.ceiling.allow.items[0].text, "example.com");

    quota = users_config_quota(&config.users, 0, true);
    assert_int_equal(quota.limits[QUOTA_SANDBOXES], QUOTA_UNLIMITED);
    assert_int_equal(quota.limits[QUOTA_CPUS], 9);
    assert_int_equal(quota.ceiling.allow.count, 0);
}

static void mistakes_are_named_with_their_line(void **state)
{
    static const char *const cases[][2] = {
        {"[quota ada]", "line 1: \"ada\" is not user:NAME"},
        {"\n[quota user:eve]", "line 2: there is no user:eve"},
        {"[quota user:ada user:7]", "line 1: a quota is for one owner"},
        {"[quota user:ada]\n[quota user:1001]", "line 2: there already is a quota for user:1001"},
        {"[quota]\ncpus = 1\ncpus = 2", "line 3: cpus was already set on line 2"},
        {"[quota]\nmemory_mib = 2g", "to 2147483647, or \"unlimited\""},
        {"[quota]\nceiling_allow = example.com:99999", "line 2: ceiling_allow: "},
        {"[users]\nallow = research", "line 2: allow: \"research\" is not user:NAME"},
        {"[users]\nadmin_group = wheel", "line 2: admin_group: there is no group:wheel"},
        {"[policy]\ntimeout_s = 0", "line 2: timeout_s: "},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_CONFIG struct config config = {0};

        assert_int_equal(parse(&config, cases[i][0]), -1);
        assert_error(&err, ERROR_INVALID, cases[i][1]);
    }
}

static void the_documented_example_is_valid(void **state)
{
    AUTO_BUFFER struct buffer manual = {0};
    AUTO_CONFIG struct config config = {0};

    (void)state;
    assert_ok(file_read(AT_FDCWD, "docs/users.md", MIB, &manual, &err), &err);

    char *example = strstr(buffer_string(&manual), "```ini\n") + strlen("```ini\n");
    *strstr(example, "```") = '\0';
    assert_ok(parse(&config, example), &err);
    assert_non_null(users_config_find_quota(&config.users, OWNER_GROUP + RESEARCH));
    assert_true(audit_config_is_on(&config.users.audit));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(owners_are_written_and_read_back),
        cmocka_unit_test(names_come_from_the_host),
        cmocka_unit_test(an_owners_quota_lies_over_the_common_one),
        cmocka_unit_test(mistakes_are_named_with_their_line),
        cmocka_unit_test(the_documented_example_is_valid),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
