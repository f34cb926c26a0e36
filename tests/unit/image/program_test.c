/* hutch-import itself, in its jail. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "image/archives.h"
#include "image/imported.h"
#include "jail/spawn.h"
#include "testing.h"

static char *program;

static int find_program(void **state)
{
    const char *build = getenv("HUTCH_BUILD");
    AUTO_FREE char *path = alloc_printf("%s/libexec/hutch/hutch-import", build ? build : "build");

    (void)state;
    program = realpath(path, NULL);
    return program ? 0 : -1;
}

static int open_file(const char *name, int flags)
{
    return open(text_of("%s/%s", import_folder(), name), flags | O_CLOEXEC, 0600);
}

/* A pax header with a name that is not ASCII makes libarchive call on iconv. */
static void full_jail_gives_the_same_image(void **state)
{
    AUTO_BUFFER struct buffer tar = {0}, result = {0};
    struct error err;
    siginfo_t end;
    pid_t pid;

    (void)state;
    assert_int_equal(run_shell("mkdir root && echo 1 >root/\xc3\xa9 &&"
                               " LC_ALL=C.UTF-8 tar --format=pax -C root -cf pax.tar ."),
                     0);
    assert_ok(file_read(AT_FDCWD, text_of("%s/pax.tar", import_folder()), MIB, &tar, &err), &err);
    assert_imports(compressed(oci_of(LAYERS(buffer_bytes(&tar), tar_of("a=1"))), "zstd"));

    AUTO_FD int archive = open_file("archive", O_RDONLY);
    AUTO_FD int image = open_file("jailed", O_RDWR | O_CREAT);
    AUTO_FD int output = open_file("result", O_WRONLY | O_CREAT);
    struct jail_request request = {
        .program = program,
        .argv = (const char *[]){"hutch-import", NULL},
        .fds = (int[]){archive, image, output},
        .fd_count = 3,
        .stderr_fd = 2,
        .namespaces = true,
    };
    AUTO_FD int process = jail_spawn(&request, &pid, &err);
    assert_ok(process, &err);
    assert_int_equal(waitid(P_PIDFD, (id_t)process, &end, WEXITED), 0);
    assert_int_equal(end.si_status, 0);

    assert_ok(file_read(AT_FDCWD, text_of("%s/result", import_folder()), MIB, &result, &err), &err);
    assert_string_equal(buffer_string(&result), text_of("%s\n", json_text(imported_result())));
    assert_int_equal(run_shell("cmp image jailed"), 0);
}

/* The file is also too long for the four extents that fit in an inode. */
static void piped_file_may_be_far_larger_than_memory(void **state)
{
    (void)state;
    assert_int_equal(run_shell("truncate -s 520M big && echo end >>big && tar -cf - big |"
                               " (ulimit -d 16384 && '%s' 3<&0 4<>big.img 5>result)",
                               program),
                     0);
    assert_int_equal(run_shell("e2fsck -fn big.img >report 2>&1 &&"
                               " debugfs -R 'cat big' big.img 2>report | cmp - big"),
                     0);
}

/* A block group is 128 MiB. These need exactly one, and a sliver of a second. */
static void sizes_around_a_block_group_stay_tight(void **state)
{
    (void)state;
    for (int mib = 127; mib <= 128; mib++)
        assert_int_equal(
            run_shell("truncate -s %dM holes && tar --sparse -cf - holes |"
                      " '%s' 3<&0 4<>edge.img 5>result && e2fsck -fn edge.img >report 2>&1"
                      " && [ $(stat -c %%s edge.img) -le $(((%d + 2) << 20)) ]",
                      mib, program, mib),
            0);
}

static void failure_is_reported_as_json_with_names_escaped(void **state)
{
    (void)state;
    assert_refused(tar_of("\x1b[2J\"=>missing"), ERROR_INVALID, "hard link");
    assert_int_equal(run_shell("'%s' 3<archive 4<>image 5>result 2>log", program), 1);
    assert_int_equal(run_shell("grep -qF '{\"error\":{\"code\":\"%s\",' result &&"
                               " grep -qF 'x1b[2J' log && ! grep -q '\x1b' result log",
                               error_code_name(ERROR_INVALID)),
                     0);
}

static void unusable_descriptors_get_the_usage(void **state)
{
    (void)state;
    assert_int_equal(run_shell("'%s' 3</dev/null 4>image 5>result 2>log", program), 2);
    assert_int_equal(run_shell("'%s' 3</dev/null 4<>image 5>&- 2>log", program), 2);
    assert_int_equal(run_shell("grep -q ^Usage log"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IMPORT_TEST(full_jail_gives_the_same_image),
        IMPORT_TEST(piped_file_may_be_far_larger_than_memory),
        IMPORT_TEST(sizes_around_a_block_group_stay_tight),
        IMPORT_TEST(failure_is_reported_as_json_with_names_escaped),
        IMPORT_TEST(unusable_descriptors_get_the_usage),
    };

    return cmocka_run_group_tests_name("hutch-import", tests, find_program, NULL);
}
