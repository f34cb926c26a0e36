#include "e2b/passwd.h"

#include "base/alloc.h"
#include "testing.h"

static void assert_home(const char *user, const char *home)
{
    AUTO_FREE char *passwd = alloc_string("\nshort:x\r\nodd:x:7:7::relative:/bin/sh\n"
                                          "app:x:1000:50::/srv/app\r\nlast:x:9:9::/last:/bin/sh");

    assert_string_equal(e2b_passwd_home(passwd, user), home);
}

static void a_user_is_found_by_name_or_number(void **state)
{
    (void)state;
    assert_home("app", "/srv/app");
    assert_home("1000", "/srv/app");
    assert_home("last", "/last");
}

static void without_an_absolute_home_it_is_the_root(void **state)
{
    (void)state;
    assert_home("short", "/");
    assert_home("odd", "/");
    assert_home("50", "/");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_user_is_found_by_name_or_number),
        cmocka_unit_test(without_an_absolute_home_it_is_the_root),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
