#include "testing.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "client/hostile_tar.h"
#include "client/pack.h"

#define MEMBERS(...) ((const struct tar_member[]){__VA_ARGS__, {0}})

static struct scene scene;
static struct unpack unpack;
static struct error err;

static int set_up(void **state)
{
    (void)state;
    umask(022);
    scene_set_up(&scene, test_folder());
    unpack = (struct unpack){0};
    return chdir(scene.destination);
}

static int tear_down(void **state)
{
    const char *wrong = scene_check_and_reset(&scene);

    (void)state;
    scene_free(&scene);
    if (wrong)
        fail_msg("%s", wrong);
    return 0;
}

static int unpack_members(const struct tar_member *members)
{
    AUTO_BUFFER struct buffer tar = {0};

    for (; members->type; members++)
        tar_append(&tar, *members);
    return tar_unpack(buffer_bytes(&tar), scene.destination, &unpack, &err);
}

static void assert_refused(const struct tar_member *members, const char *reason)
{
    assert_int_equal(unpack_members(members), -1);
    assert_error(&err, ERROR_INVALID, reason);
}

static void assert_content(const char *path, const char *expected)
{
    AUTO_BUFFER struct buffer content = {0};

    assert_ok(file_read(AT_FDCWD, path, MIB, &content, &err), &err);
    assert_string_equal(buffer_string(&content), expected);
}

static struct stat status_of(const char *path)
{
    struct stat status;

    assert_int_equal(lstat(path, &status), 0);
    return status;
}

static void names_that_climb_or_are_absolute_are_refused(void **state)
{
    AUTO_FREE char *absolute = alloc_printf("%s/new", scene.outside);

    (void)state;
    assert_refused(MEMBERS({'0', "../outside/new", "x", 0644}), "\"..\"");
    assert_refused(MEMBERS({'0', "a/../../outside/new", "x", 0644}), "\"..\"");
    assert_refused(MEMBERS({'0', absolute, "x", 0644}), "absolute");
    assert_refused(MEMBERS({'2', ".", "../outside", 0777}), "no name");
}

static void no_link_is_followed_whoever_made_it(void **state)
{
    (void)state;
    assert_refused(MEMBERS({'0', "link/new", "x", 0644}), "leads through");
    assert_refused(MEMBERS({'2', "a", "../outside", 0777}, {'0', "a/new", "x", 0644}),
                   "leads through");
    assert_refused(MEMBERS({'1', "b", "link/secret", 0644}), "leads through");
    assert_refused(MEMBERS({'1', "b", "../outside/secret", 0644}), "\"..\"");
}

static void links_in_the_way_are_replaced_not_written_through(void **state)
{
    (void)state;
    assert_ok(
        unpack_members(MEMBERS({'0', "file-link", "one", 0644}, {'0', "hard", "two", 0644},
                               {'5', "link", NULL, 0755}, {'0', "link/secret", "three", 0644})),
        &err);
    assert_content("file-link", "one");
    assert_content("hard", "two");
    assert_content("link/secret", "three");
}

static void only_the_name_asked_for_arrives_under_its_new_name(void **state)
{
    (void)state;
    unpack = (struct unpack){.name = "top", .new_name = "copy"};
    assert_refused(MEMBERS({'0', "top/a", "x", 0644}, {'1', "./top/b", "top/a", 0644},
                           {'0', ".profile", "x", 0644}),
                   "only \"top\"");
    assert_refused(MEMBERS({'1', "top/c", "hard", 0644}), "only \"top\"");
    assert_int_equal(status_of("copy/a").st_ino, status_of("copy/b").st_ino);
    assert_int_equal(access(".profile", F_OK), -1);
}

static void special_files_and_bits_are_left_out(void **state)
{
    (void)state;
    assert_ok(unpack_members(MEMBERS({'0', "tool", "x", 06777}, {'3', "null", NULL, 0666},
                                     {'6', "fifo", NULL, 0666}, {'5', "shut", NULL, 01000})),
              &err);
    assert_int_equal(status_of("tool").st_mode, S_IFREG | 0755);
    assert_int_equal(status_of("shut").st_mode, S_IFDIR | 0700);
    assert_int_equal(unpack.skipped, 2);
}

static void files_and_folders_do_not_replace_each_other(void **state)
{
    (void)state;
    assert_ok(unpack_members(MEMBERS({'0', "a/file", "kept", 0644})), &err);
    assert_int_equal(unpack_members(MEMBERS({'0', "a", "x", 0644})), -1);
    assert_error(&err, ERROR_EXISTS, "cannot replace a folder");
    assert_int_equal(unpack_members(MEMBERS({'5', "a/file", NULL, 0755})), -1);
    assert_error(&err, ERROR_EXISTS, "cannot replace a file");
    assert_content("a/file", "kept");
}

static void a_tar_cut_short_leaves_the_old_file_and_no_other(void **state)
{
    AUTO_BUFFER struct buffer tar = {0};

    (void)state;
    assert_ok(unpack_members(MEMBERS({'0', "a/file", "old", 0644})), &err);
    tar_append(&tar, (struct tar_member){'0', "a/file", "the new content", 0644});
    assert_int_equal(tar_unpack((struct bytes){tar.data, 520}, ".", &unpack, &err), -1);
    assert_error(&err, ERROR_INVALID, "damaged tar");
    assert_content("a/file", "old");
    assert_int_equal(unlink("a/file"), 0);
    assert_int_equal(rmdir("a"), 0);
}

static int collect(void *context, struct bytes piece, struct error *unused)
{
    (void)unused;
    buffer_append(context, piece.data, piece.size);
    return 0;
}

static void a_packed_tree_comes_back_with_any_names(void **state)
{
    AUTO_FREE char *long_name = alloc_printf("%0200d", 7);
    const char *names[] = {"with space",   "new\nline", "caf\xc3\xa9",
                           "cafe\xcc\x81", "\xff\xfe",  long_name};
    AUTO_BUFFER struct buffer tar = {0};
    struct pack pack = {.path = "source/", .name = "top", .write = collect, .context = &tar};

    (void)state;
    assert_ok(folder_make("source/in", 0755, &err), &err);
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        AUTO_FREE char *path = alloc_printf("source/in/%s", names[i]);

        assert_ok(file_write(AT_FDCWD, path, bytes_of_string(names[i]), 0640, &err), &err);
    }
    assert_int_equal(symlink("nowhere", "source/dangling"), 0);
    assert_int_equal(link("source/in/with space", "source/twin"), 0);
    assert_int_equal(mkfifo("source/fifo", 0600), 0);
    assert_ok(pack_tar(&pack, &err), &err);
    assert_int_equal(pack.skipped, 1);
    assert_int_equal(unlink("source/fifo"), 0);

    unpack = (struct unpack){.name = "top", .new_name = "copy"};
    assert_ok(tar_unpack(buffer_bytes(&tar), ".", &unpack, &err), &err);
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        AUTO_FREE char *path = alloc_printf("copy/in/%s", names[i]);

        assert_content(path, names[i]);
    }
    assert_true(S_ISLNK(status_of("copy/dangling").st_mode));
    assert_int_equal(status_of("copy/twin").st_nlink, 2);
    assert_int_equal(status_of("copy/twin").st_mode, S_IFREG | 0640);
    assert_int_equal(status_of("copy/twin").st_mtime, status_of("source/twin").st_mtime);
}

/* Where GNU's format keeps the map of a sparse file, and says that another block of it follows. */
enum {
    BLOCK_SIZE = 512,
    CHECKSUM_AT = 148,
    MAP_AT = 386,
    HEADER_CONTINUES_AT = 482,
    MAP_CONTINUES_AT = 504,
};

static void a_header_without_end_is_refused(void **state)
{
    AUTO_BUFFER struct buffer tar = {0};
    uint8_t map[BLOCK_SIZE] = {'1', [MAP_CONTINUES_AT] = 1};
    unsigned sum = 0;

    (void)state;
    tar_append(&tar, (struct tar_member){'S', "sparse", "", 0644});
    tar.size = BLOCK_SIZE;
    memcpy(memmem(tar.data, tar.size, "ustar", 5), "ustar  ", 8);
    tar.data[MAP_AT] = tar.data[HEADER_CONTINUES_AT] = '1';
    memset(tar.data + CHECKSUM_AT, ' ', 8);
    for (size_t i = 0; i < BLOCK_SIZE; i++)
        sum += tar.data[i];
    snprintf((char *)tar.data + CHECKSUM_AT, 8, "%06o", sum);
    while (tar.size < 8 * MIB)
        buffer_append(&tar, map, sizeof(map));
    assert_int_equal(tar_unpack(buffer_bytes(&tar), ".", &unpack, &err), -1);
    assert_error(&err, ERROR_INVALID, "endless header");
}

static void generated_tars_change_nothing_outside(void **state)
{
    int accepted = 0;

    (void)state;
    for (int round = 0; round < 3000; round++) {
        AUTO_BUFFER struct buffer tar = {0};
        uint8_t choices[48];

        test_random_fill(choices, sizeof(choices));
        tar_from_choices(&tar, (struct bytes){choices, test_random_below(sizeof(choices))},
                         scene.outside);
        unpack =
            (struct unpack){.name = round % 3 ? "top" : NULL, .new_name = round % 2 ? "link" : "a"};
        accepted += tar_unpack(buffer_bytes(&tar), scene.destination, &unpack, &err) == 0;

        const char *wrong = scene_check_and_reset(&scene);
        if (wrong)
            fail_msg("round %d: %s", round, wrong);
    }
    assert_in_range(accepted, 100, 2900);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(names_that_climb_or_are_absolute_are_refused),
        TEST(no_link_is_followed_whoever_made_it),
        TEST(links_in_the_way_are_replaced_not_written_through),
        TEST(only_the_name_asked_for_arrives_under_its_new_name),
        TEST(special_files_and_bits_are_left_out),
        TEST(files_and_folders_do_not_replace_each_other),
        TEST(a_tar_cut_short_leaves_the_old_file_and_no_other),
        TEST(a_packed_tree_comes_back_with_any_names),
        TEST(a_header_without_end_is_refused),
        TEST(generated_tars_change_nothing_outside),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
