#include "base/reference.h"

#include <string.h>

#include "base/alloc.h"
#include "testing.h"

#define DIGEST "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static void a_reference_reads_as_it_does_in_docker(void **state)
{
    static const char *const cases[][3] = {
        {"python", "", "python:latest"},
        {"python:3.12-Slim_1", "", "python:3.12-Slim_1"},
        {"team/a__b--c.d", "", "team/a__b--c.d:latest"},
        {"example.com:5000", "", "example.com:5000"},
        {"Example.COM/app", "example.com", "example.com/app:latest"},
        {"Host/app", "host", "Host/app:latest"},
        {"localhost/app", "localhost", "localhost/app:latest"},
        {"127.0.0.1:5000/a/b:1", "127.0.0.1:5000", "127.0.0.1:5000/a/b:1"},
        {"app@" DIGEST, "", "app@" DIGEST},
        {"host:1/app:1@" DIGEST, "host:1", "host:1/app@" DIGEST},
        {"dir:folder", "", "dir:folder"},
    };
    struct reference reference;
    struct error err;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_ok(reference_parse(&reference, cases[i][0], &err), &err);
        assert_string_equal(reference.registry, cases[i][1]);
        assert_string_equal(reference.text, cases[i][2]);
    }
}

static void nothing_else_is_one(void **state)
{
    static const char *const cases[][2] = {
        {NULL, "repository"},
        {"", "repository"},
        {"docker://app", "transport"},
        {"https://example.com/app", "transport"},
        {"oci:/tmp/layout", "registry"},
        {"docker-daemon:app:1", "tag"},
        {"containers-storage:[overlay@/x]app", "tag"},
        {"dir:../x", "registry"},
        {"../app", "registry"},
        {"/etc/passwd", "repository"},
        {"-app", "repository"},
        {"App", "repository"},
        {"a//b", "repository"},
        {"a..b", "repository"},
        {"a___b", "repository"},
        {"app/", "repository"},
        {"app\n", "repository"},
        {"app\",\"x", "repository"},
        {"app:", "tag"},
        {"app:.1", "tag"},
        {"app@sha256:abc", "digest"},
        {"app@" DIGEST "0", "digest"},
        {"user:password@example.com/app", "digest"},
        {"example.com:65536/app", "registry"},
        {"example.com:0/app", "registry"},
        {"example.com./app", "registry"},
    };
    AUTO_FREE char *long_name = alloc_printf("%0256d", 0);
    AUTO_FREE char *long_tag = alloc_printf("app:%0129d", 0);
    struct reference reference;
    struct error err;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_int_equal(reference_parse(&reference, cases[i][0], &err), -1);
        assert_error(&err, ERROR_INVALID, cases[i][1]);
    }
    assert_int_equal(reference_parse(&reference, long_name, &err), -1);
    assert_int_equal(reference_parse(&reference, long_tag, &err), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reference_reads_as_it_does_in_docker),
        cmocka_unit_test(nothing_else_is_one),
    };

    return cmocka_run_group_tests_name("reference", tests, NULL, NULL);
}
