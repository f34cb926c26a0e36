/* Secrets' forms, and the CA. tests/unit/gateway has clients verify its certificates. */
#include "testing.h"

#include <string.h>

#include "base/unix.h"
#include "egress/authority.h"
#include "egress/secret.h"

static void a_prefix_goes_before_the_value(void **state)
{
    const struct egress_secret secret = {"KEY", "abc", .host = "example.com", .prefix = "Token"};
    AUTO_BUFFER struct buffer record = {0}, value = {0};
    struct egress_secret decoded;
    struct error err;

    (void)state;
    egress_secret_encode(&secret, &record);
    assert_ok(egress_secret_decode(&decoded, buffer_bytes(&record), &err), &err);
    assert_string_equal(egress_secret_header(&decoded, &value), "Authorization");
    assert_string_equal(buffer_string(&value), "Token abc");
}

static void a_secret_is_for_its_exact_host_and_port(void **state)
{
    const struct egress_secret secret = {"KEY", "abc", .host = "Example.com:443"};
    struct egress_target target;
    struct error err;

    (void)state;
    assert_ok(egress_target_set(&target, "example.com", 443, &err), &err);
    assert_true(egress_secret_is_for(&secret, &target));
    assert_ok(egress_target_set(&target, "example.com", 8443, &err), &err);
    assert_false(egress_secret_is_for(&secret, &target));
    assert_ok(egress_target_set(&target, "a.example.com", 443, &err), &err);
    assert_false(egress_secret_is_for(&secret, &target));
}

static void secrets_that_cannot_be_sent_are_refused_without_being_quoted(void **state)
{
    static const struct egress_secret bad[] = {
        {"KEY", "", .host = "a"},
        {"KEY", "hunter2\r\nX: y", .host = "a"},
        {"KEY", "hunter2 ", .host = "a"},
        {"KEY", "hunter2", .host = "*.example.com"},
        {"KEY", "hunter2", .host = "10.0.0.0/8"},
        {"KEY", "hunter2", .host = NULL},
        {"KEY", "hunter2", .host = "a", .header = "X: y"},
        {"KEY", "hunter2", .host = "a", .header = "content-length"},
        {"KEY", "hunter2", .host = "a", .header = "Host"},
        {"KEY", "hunter2", .host = "a", .user = "a:b"},
        {"KEY", "hunter2", .host = "a", .user = "a", .prefix = "Token"},
    };
    struct error err;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        assert_int_equal(egress_secret_check(&bad[i], &err), -1);
        assert_error(&err, ERROR_INVALID, "secret");
        assert_null(strstr(err.message, "hunter2"));
    }
}

static void the_authority_shows_no_key_and_knows_its_own_file(void **state)
{
    AUTO_BUFFER struct buffer stored = {0}, leaf = {0};
    struct egress_host longest = {0};
    struct error err;

    (void)state;
    assert_ok(egress_authority_generate(&stored, &err), &err);

    struct egress_authority *authority = egress_authority_load(buffer_bytes(&stored), &err);
    assert_non_null(authority);
    assert_non_null(strstr(egress_authority_certificate(authority), "BEGIN CERTIFICATE"));
    assert_null(strstr(egress_authority_certificate(authority), "PRIVATE"));
    memset(longest.text, 'a', EGRESS_MAX_NAME);
    assert_ok(egress_authority_issue(authority, &longest, &leaf, &err), &err);
    assert_true(leaf.size < PACKET_MAX_SIZE / 2);
    egress_authority_free(authority);

    const struct bytes others[] = {{0}, {stored.data, stored.size - 40}, buffer_bytes(&leaf)};
    for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
        assert_null(egress_authority_load(others[i], &err));
        assert_int_equal(err.code, ERROR_CORRUPT);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prefix_goes_before_the_value),
        cmocka_unit_test(a_secret_is_for_its_exact_host_and_port),
        cmocka_unit_test(secrets_that_cannot_be_sent_are_refused_without_being_quoted),
        cmocka_unit_test(the_authority_shows_no_key_and_knows_its_own_file),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
