/* Replacing a config, and the example that is installed. Runs from the top of the checkout. */
#include <ctype.h>
#include <fcntl.h>
#include <string.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"
#include "config/file.h"
#include "config/settings.h"
#include "host/accounts.h"
#include "testing.h"

#define AUTO_CONFIG AUTO(config_free)
#define EXAMPLE "scripts/package/hutch.conf"

static struct error err;

static struct config parsed(const char *text)
{
    struct config config = {0};

    settings_apply_defaults(&config);
    assert_ok(config_parse(&config, bytes_of_string(text), "/etc", &err), &err);
    return config;
}

static void a_reload_keeps_what_needs_a_restart_and_names_it(void **state)
{
    AUTO_CONFIG struct config config =
        parsed("[daemon]\nstate = a\n[network]\nproxy_credentials=old");
    AUTO_CONFIG struct config fresh = parsed("[daemon]\nstate = b\nsocket = s\naccel = kvm\n"
                                             "[defaults]\ncpus = 2\n[emulator]\nshell = yes");
    AUTO_BUFFER struct buffer waiting = {0};
    const char *borrowed = config.network.proxy_credentials;

    (void)state;
    config_replace(&config, &fresh, &waiting);
    assert_string_equal(buffer_string(&waiting),
                        "[daemon] state, [daemon] socket, [emulator] shell");
    assert_string_equal(config.state_dir, "/etc/a");
    assert_false(config.socket_path || config.emulator_shell);
    assert_int_equal(config.shape.cpus, 2);
    assert_null(config.network.proxy_credentials);
    assert_string_equal(borrowed, "old");
}

/* "#key = value" and "#[section]" are settings that are switched off. Prose has a blank first. */
static void switch_on(struct buffer *out, bool with_examples, json_object *seen)
{
    AUTO_BUFFER struct buffer text = {0};
    char section[32] = "";

    assert_ok(file_read(AT_FDCWD, EXAMPLE, MIB, &text, &err), &err);
    for (char *rest = buffer_string(&text); rest;) {
        const char *line = strsep(&rest, "\n");
        bool is_off = line[0] == '#' && (islower((unsigned char)line[1]) || line[1] == '[');

        if (!with_examples && (is_off ? strstr(line, "# for example") != NULL : line[0] != '['))
            continue;
        line += is_off;
        buffer_printf(out, "%s\n", line);
        if (line[0] == '[')
            text_copy(section, MIN(strcspn(line, " ]"), sizeof(section)), line + 1);

        AUTO_FREE char *name = alloc_printf("%s.%.*s", section, (int)strcspn(line, " "), line);
        json_put_bool(seen, name, true);
    }
}

static int find_any_group(const char *text, owner_id *owner, struct error *failure)
{
    (void)text;
    (void)failure;
    *owner = OWNER_GROUP;
    return 0;
}

static void the_example_has_every_setting_and_its_true_default(void **state)
{
    AUTO_JSON json_object *seen = json_object_new_object();
    AUTO_BUFFER struct buffer all = {0};
    AUTO_BUFFER struct buffer defaults = {0};
    const char *section;
    const char *key;

    (void)state;
    accounts_delegate(find_any_group);
    switch_on(&all, true, seen);
    switch_on(&defaults, false, seen);

    AUTO_CONFIG struct config with_all = parsed(buffer_string(&all));
    AUTO_CONFIG struct config with_defaults = parsed(buffer_string(&defaults));
    assert_int_equal(with_all.pool_count, 2);
    for (int setting = 0; (key = settings_name(setting, &section)); setting++) {
        AUTO_FREE char *name = alloc_printf("%s.%s", section, key);

        if (!json_get_bool(seen, name))
            fail_msg(EXAMPLE " lacks %s under [%s]", key, section);
        if (!settings_is_initial(setting, &with_defaults))
            fail_msg(EXAMPLE " has another default for %s under [%s]", key, section);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reload_keeps_what_needs_a_restart_and_names_it),
        cmocka_unit_test(the_example_has_every_setting_and_its_true_default),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
