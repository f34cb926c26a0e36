#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "config/config.h"
#include "config/file.h"
#include "testing.h"

#define AUTO_CONFIG AUTO(config_free)
#define LOAD(config, ...) load(config, (const char *[]){"hutchd", __VA_ARGS__, NULL})

static struct error err;

static int load(struct config *config, const char **argv)
{
    int argc = 0;

    while (argv[argc])
        argc++;
    return config_load(config, argc, (char **)argv, &err);
}

static const char *folder_with_file(const char *text)
{
    const char *folder = test_folder();
    AUTO_FREE char *path = alloc_printf("%s/hutch.conf", folder);

    assert_ok(file_write(AT_FDCWD, path, bytes_of_string(text), 0600, &err), &err);
    return folder;
}

static void assert_path(const char *path, const char *folder, const char *name)
{
    AUTO_FREE char *expected = alloc_printf("%s/%s", folder, name);

    assert_string_equal(path, expected);
}

static void defaults_apply_without_a_file(void **state)
{
    AUTO_CONFIG struct config config;
    const char *folder = test_folder();

    (void)state;
    assert_ok(LOAD(&config, "--state", folder), &err);
    assert_null(config.path);
    assert_path(config.socket_path, folder, "hutch.sock");
    assert_int_equal(config.accel, ACCEL_KVM);
    assert_int_equal(config.jail, JAIL_FULL);
    assert_int_equal(config.log_level, LOG_LEVEL_INFO);
    assert_memory_equal(&config.shape, (&(struct shape){1, 512, 8192}), sizeof(config.shape));
    assert_int_equal(config.pool_size, 2);
    assert_false(config.emulator_shell || config.inside_emulator);
}

static void assert_default_state(const char *expected)
{
    AUTO_CONFIG struct config config;

    assert_ok(LOAD(&config, "--config", "/dev/null"), &err);
    assert_string_equal(config.state_dir, expected);
}

static void the_state_folder_follows_the_environment(void **state)
{
    (void)state;
    setenv("HOME", "/home/ada", 1);
    setenv("XDG_STATE_HOME", "relative", 1);
    setenv("HUTCH_HOME", "", 1);
    assert_default_state("/home/ada/.local/state/hutch");
    setenv("XDG_STATE_HOME", "/state", 1);
    assert_default_state("/state/hutch");
    setenv("HUTCH_HOME", "/srv/hutch/", 1);
    assert_default_state("/srv/hutch");
}

static void flags_override_the_file_in_the_state_folder(void **state)
{
    AUTO_CONFIG struct config config;
    const char *folder =
        folder_with_file("[daemon]\naccel = emulate\nstate = /elsewhere\nlog_level = debug\n");

    (void)state;
    assert_ok(LOAD(&config, "--accel=auto", "--state", folder), &err);
    assert_int_equal(config.accel, ACCEL_AUTO);
    assert_string_equal(config.state_dir, folder);
    assert_int_equal(config.log_level, LOG_LEVEL_DEBUG);
}

static void relative_paths_start_from_where_they_were_written(void **state)
{
    AUTO_CONFIG struct config config;
    AUTO_FREE char *here = getcwd(NULL, 0);
    const char *folder = folder_with_file("[daemon]\nstate = data\n");
    AUTO_FREE char *path = alloc_printf("%s/hutch.conf", folder);

    (void)state;
    assert_ok(LOAD(&config, "--config", path, "--socket", "api.sock"), &err);
    assert_path(config.state_dir, folder, "data");
    assert_path(config.socket_path, here, "api.sock");
}

static void bad_arguments_are_named(void **state)
{
    static const char *const cases[][3] = {
        {"--accel", "fast", "--accel: \"fast\" is not one of kvm, emulate, auto"},
        {"--colour", NULL, "unknown argument \"--colour\""},
        {"start", NULL, "unknown argument \"start\""},
        {"--state", NULL, "--state needs a value"},
        {"--state", "", "--state needs a value"},
        {"--config", "/no/such.conf", "/no/such.conf does not exist"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct config config;

        assert_int_equal(LOAD(&config, cases[i][0], cases[i][1]), -1);
        assert_error(&err, err.code, cases[i][2]);
    }
}

static void a_file_reads_the_same_however_it_was_saved(void **state)
{
    static const char *const forms[] = {
        "[defaults]\ncpus = 2\n[emulator]\nshell = true\n[pool a]\nimage = py #3\n",
        "\xef\xbb\xbf[defaults]\r\ncpus=2\r\n\r\n[emulator]\r\nshell=yes\r\n[pool a]\r\nimage=py",
        "[defaults]\rcpus = 2\r[emulator]\rshell = 1\r[pool a]\rimage = 'py'\r",
        "\n; top\n [Defaults] # why\n\tCPUs\t=\t2 ; two\n  [ emulator ]\n  shell = On\n"
        "  [pool  a]\n  image = \"py\"  \n\n",
        "[defaults]\ncpus\xc2\xa0=\xc2\xa0"
        "2\n# caf\xe9\n[emulator]\nshell: true\n[pool a]\nimage =\xc2\xa0py\n",
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
        AUTO_CONFIG struct config config = {0};

        assert_ok(config_parse(&config, bytes_of_string(forms[i]), "/", &err), &err);
        assert_int_equal(config.shape.cpus, 2);
        assert_true(config.emulator_shell);
        assert_int_equal(config.pool_count, 1);
        assert_string_equal(config.pools[0].name, "a");
        assert_string_equal(config.pools[0].image, "py");
    }
}

static void each_pool_has_its_own_settings(void **state)
{
    const char *text = "[pool a]\nsize = 5\ncpus = 2\n[pool b]\n[pool c]\nsize = 0\ncheckpoint = x";
    AUTO_CONFIG struct config config = {0};

    (void)state;
    assert_ok(config_parse(&config, bytes_of_string(text), "/", &err), &err);
    assert_int_equal(config.pool_count, 3);
    assert_int_equal(config.pools[0].size, 5);
    assert_int_equal(config.pools[0].shape.cpus, 2);
    assert_int_equal(config.pools[1].size, 1);
    assert_int_equal(config.pools[1].shape.cpus, 0);
    assert_int_equal(config.pools[2].size, 0);
    assert_string_equal(config.pools[2].checkpoint, "x");
}

static void assert_refused(struct bytes text, const char *message)
{
    AUTO_CONFIG struct config config = {0};

    assert_int_equal(config_parse(&config, text, "/", &err), -1);
    assert_error(&err, ERROR_INVALID, message);
}

static void mistakes_are_named_with_their_line(void **state)
{
    static const char *const cases[][2] = {
        {"cpus = 1", "line 1: \"cpus\" comes before any section"},
        {"\r\n\r\n[deamon]\r\n", "line 3: unknown section [deamon]"},
        {"[daemon]\n# x\nacel = kvm\n", "line 3: unknown key \"acel\" in [daemon]; its keys are"},
        {"[daemon]\naccel\njail = full", "line 2: expected \"key = value\""},
        {"[daemon]\naccel", "line 2: expected \"key = value\""},
        {"[daemon\n", "line 1: expected a heading"},
        {"[daemon] accel = kvm\n", "line 1: expected a heading"},
        {"[daemon x]", "line 1: the section [daemon] takes no name"},
        {"[daemon]\nstate =\n", "line 2: state: the value is missing"},
        {"[daemon]\nstate = ~/hutch\n", "line 2: state: \"~\" is not expanded"},
        {"[daemon]\nstate = \"a ;b\"\n", "line 2: a value cannot hold"},
        {"[defaults]\ncpus = 9", "line 2: cpus: \"9\" is not a whole number from 1 to 8"},
        {"[defaults]\nmemory_mib = 1,024", "line 2: memory_mib: \"1,024\" is not a whole number"},
        {"[defaults]\npool_size = -1", "line 2: pool_size: \"-1\""},
        {"[defaults]\npool_size = 4294967297", "line 2: pool_size: \"4294967297\""},
        {"[defaults]\ncpus = 1\n[defaults]\ncpus = 2", "line 4: cpus was already set on line 2"},
        {"[emulator]\nshell = maybe", "line 2: shell: \"maybe\" is not one of true, false"},
        {"[pool]", "line 1: a pool needs a name"},
        {"[pool two words]", "line 1: a pool needs a name"},
        {"[pool default]", "line 1: the pool \"default\" is built in"},
        {"[pool a]\n[pool a]", "line 2: there already is a [pool a]"},
        {"[pool a]\nimage = x\ncheckpoint = y", "line 3: a pool takes an image or a checkpoint"},
    };
    static const uint8_t utf16[] = {0xff, 0xfe, '[', 0, 'p', 0, ']', 0};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_refused(bytes_of_string(cases[i][0]), cases[i][1]);
    assert_refused((struct bytes){utf16, sizeof(utf16)}, "save the file as UTF-8");
}

static void long_text_is_kept_whole_or_refused(void **state)
{
    size_t kept = 0;

    (void)state;
    for (int length = 1; length < 300; length++) {
        AUTO_FREE char *pool = alloc_printf("[pool %0*d]", length, 7);
        AUTO_FREE char *path = alloc_printf("[daemon]\nstate=/%0*d", length, 7);
        AUTO_CONFIG struct config config = {0};

        if (config_parse(&config, bytes_of_string(pool), "/", &err) < 0)
            assert_error(&err, ERROR_INVALID, "is longer than");
        else
            assert_int_equal(strlen(config.pools[0].name), length);
        if (config_parse(&config, bytes_of_string(path), "/", &err) < 0)
            assert_error(&err, ERROR_INVALID, "line 2: the line is longer than");
        else
            assert_int_equal(strlen(config.state_dir), ++kept + 1);
    }
    assert_true(kept > 150);
}

/* The manual's example is the first fenced block of INI. */
static void the_documented_example_is_valid(void **state)
{
    AUTO_BUFFER struct buffer manual = {0};
    AUTO_CONFIG struct config config = {0};

    (void)state;
    assert_ok(file_read(AT_FDCWD, "docs/configuration.md", MIB, &manual, &err), &err);

    char *example = strstr(buffer_string(&manual), "```ini\n") + strlen("```ini\n");
    *strstr(example, "```") = '\0';
    assert_ok(config_parse(&config, bytes_of_string(example), "/", &err), &err);
    assert_int_equal(config.pool_count, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_apply_without_a_file),
        cmocka_unit_test(the_state_folder_follows_the_environment),
        cmocka_unit_test(flags_override_the_file_in_the_state_folder),
        cmocka_unit_test(relative_paths_start_from_where_they_were_written),
        cmocka_unit_test(bad_arguments_are_named),
        cmocka_unit_test(a_file_reads_the_same_however_it_was_saved),
        cmocka_unit_test(each_pool_has_its_own_settings),
        cmocka_unit_test(mistakes_are_named_with_their_line),
        cmocka_unit_test(long_text_is_kept_whole_or_refused),
        cmocka_unit_test(the_documented_example_is_valid),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
