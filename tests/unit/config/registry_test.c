#include "config/file.h"
#include "config/settings.h"

#include "base/alloc.h"
#include "testing.h"

static int parse(struct config *config, const char *lines, struct error *err)
{
    AUTO_FREE char *text = alloc_printf("[registry]\n%s\n", lines);

    settings_apply_defaults(config);
    return config_parse(config, bytes_of_string(text), "/", err);
}

/* `verdict` is "secure", "insecure", or a part of the refusal. */
static void assert_judged(const char *lines, enum registry_use use, const char *text,
                          const char *verdict)
{
    AUTO(config_free) struct config config = {0};
    const struct registry_config *policy = &config.network.registry;
    struct reference reference;
    struct egress_target target;
    struct error err;

    assert_ok(parse(&config, lines, &err), &err);
    assert_ok(reference_parse(&reference, text, &err), &err);
    if (registry_config_judge(policy, use, &reference, &target, &err) < 0)
        assert_error(&err, ERROR_DENIED, verdict);
    else
        assert_string_equal(registry_config_is_insecure(policy, &target) ? "insecure" : "secure",
                            verdict);
}

static void the_operator_restricts_registries_and_consents_to_private_ones(void **state)
{
    static const char *const cases[][3] = {
        {"", "python", "secure"},
        {"", "example.com/app", "secure"},
        {"", "localhost:5000/app", "private = 127.0.0.1:5000"},
        {"", "10.0.0.1/app", "private = 10.0.0.1:443"},
        {"allow = 10.0.0.1", "10.0.0.1/app", "must consent"},
        {"private = 10.0.0.0/8", "10.0.0.1/app", "secure"},
        {"private = 127.0.0.1:5000", "localhost:5000/app", "insecure"},
        {"private = 127.0.0.1:5000", "127.0.0.1:5001/app", "must consent"},
        {"allow = localhost\nprivate = 127.0.0.1", "localhost/app", "insecure"},
        {"allow = *.example.com", "a.example.com/app", "secure"},
        {"allow = *.example.com", "example.com.example/app", "does not allow"},
        {"allow = example.com:443", "example.com:5000/app", "does not allow"},
        {"allow = example.com", "python", "does not allow the registry \"default\""},
        {"allow = default", "python", "secure"},
        {"insecure = a.example.com", "a.example.com:5000/app", "insecure"},
        {"insecure = a.example.com", "b.example.com:5000/app", "secure"},
        {"pull = false", "python", "switched pulls off"},
        {"push = false", "python", "secure"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_judged(cases[i][0], REGISTRY_PULL, cases[i][1], cases[i][2]);
    assert_judged("push = false", REGISTRY_PUSH, "python", "switched pushes off");
}

static void consent_is_given_to_addresses_only(void **state)
{
    static const char *const lines[] = {"private = example.com", "private = *",
                                        "private = 0.0.0.0/0", "allow = GET example.com"};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
        AUTO(config_free) struct config config = {0};
        struct error err;

        assert_int_equal(parse(&config, lines[i], &err), -1);
        assert_error(&err, ERROR_INVALID, "line 2");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_operator_restricts_registries_and_consents_to_private_ones),
        cmocka_unit_test(consent_is_given_to_addresses_only),
    };

    return cmocka_run_group_tests_name("registry", tests, NULL, NULL);
}
