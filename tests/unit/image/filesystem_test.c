/* What a tar says about a file is what the ext4 image says. */
#include <fcntl.h>
#include <string.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "image/archives.h"
#include "image/ext4.h"
#include "image/imported.h"
#include "testing.h"

#define LITERAL(text) ((struct bytes){(const uint8_t *)(text), sizeof(text) - 1})

static struct bytes tar_with(struct archive_entry *entry)
{
    struct archive *tar = tar_start();

    tar_add(tar, entry, (struct bytes){0});
    return tar_finish(tar);
}

static struct archive_entry *file_with_xattr(const char *name, struct bytes value)
{
    struct archive_entry *entry = tar_entry("file", S_IFREG | 0755);

    archive_entry_xattr_add_entry(entry, name, value.data, value.size);
    return entry;
}

static void owners_come_by_number_with_setuid_and_capabilities(void **state)
{
    struct bytes net_raw = LITERAL("\1\0\0\2\0\x20\0\0\0\0\0\0\0\0\0\0\0\0\0\0");
    struct archive_entry *entry = file_with_xattr("security.capability", net_raw);

    (void)state;
    archive_entry_set_perm(entry, 06711);
    archive_entry_set_uid(entry, 3000000000);
    archive_entry_set_gid(entry, 70000);
    archive_entry_set_uname(entry, "root");
    assert_imports(tar_with(entry));

    struct ext2_inode_large inode = imported_inode("file");
    assert_int_equal(inode.i_mode, S_IFREG | 06711);
    assert_int_equal(inode_uid(inode), 3000000000);
    assert_int_equal(inode_gid(inode), 70000);
    assert_true(bytes_equal(imported_xattr("file", "security.capability"), net_raw));
}

static void files_are_marked_for_dax_but_not_the_c_library(void **state)
{
    (void)state;
    assert_imports(tar_with(tar_entry("libcurl.so.4", S_IFREG | 0644)));
    assert_true(imported_inode("libcurl.so.4").i_flags & FS_DAX_FL);
    assert_imports(tar_with(tar_entry("libc.so.6", S_IFREG | 0644)));
    assert_false(imported_inode("libc.so.6").i_flags & FS_DAX_FL);
}

static void times_keep_nanoseconds_and_reach_past_2038(void **state)
{
    static const struct {
        int64_t seconds;
        uint32_t low, epoch;
    } cases[] = {
        {1700000000, 1700000000, 0},
        {INT64_C(1) << 31, 0x80000000, 1},
        {INT64_C(1) << 32, 0, 1},
        {INT64_C(1) << 40, INT32_MAX, 3},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct archive_entry *entry = tar_entry("file", S_IFREG);

        archive_entry_set_mtime(entry, cases[i].seconds, 123456789);
        assert_imports(tar_with(entry));
        assert_int_equal(imported_inode("file").i_mtime, cases[i].low);
        assert_int_equal(imported_inode("file").i_mtime_extra, 123456789 << 2 | cases[i].epoch);
    }
}

static void devices_fifos_and_closed_folders_need_no_privilege(void **state)
{
    struct archive *tar = tar_start();
    struct archive_entry *disk = tar_entry("closed/disk", S_IFBLK | 0660);

    (void)state;
    archive_entry_set_rdevmajor(disk, 259);
    archive_entry_set_rdevminor(disk, 70000);
    tar_add(tar, tar_entry("closed", S_IFDIR), (struct bytes){0});
    tar_add(tar, disk, (struct bytes){0});
    tar_add(tar, tar_entry("closed/fifo", S_IFIFO | 0600), (struct bytes){0});
    assert_imports(tar_finish(tar));
    assert_int_equal(imported_inode("closed").i_mode, S_IFDIR);
    assert_int_equal(imported_inode("closed/fifo").i_mode, S_IFIFO | 0600);
    assert_int_equal(run_shell("debugfs -R 'stat closed/disk' image 2>&1 | grep -q ' 259:70000 '"),
                     0);
}

static void numbers_that_linux_cannot_hold_are_refused(void **state)
{
    struct archive_entry *owner = tar_entry("a", S_IFREG), *device = tar_entry("b", S_IFCHR);

    (void)state;
    archive_entry_set_uid(owner, INT64_C(1) << 32);
    assert_refused(tar_with(owner), ERROR_INVALID, "owner or group is out of range");
    archive_entry_set_rdevmajor(device, 4096);
    assert_refused(tar_with(device), ERROR_INVALID, "device number is out of range");
}

static void xattrs_that_overlayfs_would_obey_are_dropped(void **state)
{
    static const char *const dropped[] = {"trusted.overlay.redirect", "user.overlay.opaque",
                                          "security.selinux", "com.apple.quarantine"};
    struct archive_entry *entry = file_with_xattr("trusted.kept", LITERAL(""));

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(dropped); i++)
        archive_entry_xattr_add_entry(entry, dropped[i], "y", 1);
    assert_imports(tar_with(entry));
    assert_non_null(imported_xattr("file", "trusted.kept").data);
    for (size_t i = 0; i < ARRAY_SIZE(dropped); i++)
        assert_null(imported_xattr("file", dropped[i]).data);
}

static void xattrs_may_fill_a_block_and_no_more(void **state)
{
    struct archive *tar = tar_start();
    uint8_t value[SPOOL_BLOCK_SIZE];

    (void)state;
    test_random_fill(value, sizeof(value));
    for (size_t size = 0; size <= 4036; size += size < 100 ? 1 : 4) {
        struct archive_entry *entry = file_with_xattr("user.big", (struct bytes){value, size});

        archive_entry_copy_pathname(entry, text_of("%zu", size));
        tar_add(tar, entry, (struct bytes){0});
    }
    assert_imports(tar_finish(tar));
    assert_true(bytes_equal(imported_xattr("4036", "user.big"), (struct bytes){value, 4036}));
    assert_refused(tar_with(file_with_xattr("user.big", (struct bytes){value, 4037})),
                   ERROR_TOO_LARGE, "\"file\": its extended attributes");
}

static void access_control_lists_come_through_if_well_formed(void **state)
{
    const char *name = "system.posix_acl_access";
    struct bytes acl = LITERAL("\2\0\0\0"
                               "\x01\0\7\0\0\0\0\0"
                               "\x02\0\4\0\xe8\3\0\0"
                               "\x04\0\5\0\0\0\0\0"
                               "\x10\0\5\0\0\0\0\0"
                               "\x20\0\5\0\0\0\0\0");

    (void)state;
    assert_imports(tar_with(file_with_xattr(name, acl)));
    assert_true(bytes_equal(imported_xattr("file", name), acl));
    acl.size--;
    assert_refused(tar_with(file_with_xattr(name, acl)), ERROR_INVALID, "access control list");
}

static void symlinks_of_every_length_come_through(void **state)
{
    static const int lengths[] = {1, 59, 60, 61, IMAGE_MAX_PATH_BYTES};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
        const char *word = text_of("link->%0*d", lengths[i], 7);
        assert_imports_as(tar_of(word), word);
    }
}

static struct bytes read_made_archive(struct buffer *content)
{
    AUTO_FREE char *path = alloc_printf("%s/made.tar", import_folder());
    struct error err;

    content->size = 0;
    assert_ok(file_read(AT_FDCWD, path, 16 * MIB, content, &err), &err);
    return buffer_bytes(content);
}

/* The accent is written both ways, which a conversion would make the same, and then as Latin-1. */
static void names_are_bytes_in_each_tar_format(void **state)
{
    const char *listing = text_of("%0200d= e\xcc\x81= \xc3\xa9= \xe9->e\xcc\x81", 0);
    AUTO_BUFFER struct buffer content = {0};

    (void)state;
    assert_int_equal(run_shell("mkdir names && cd names && touch %0200d e\xcc\x81 \xc3\xa9 &&"
                               " ln -s e\xcc\x81 \xe9",
                               0),
                     0);
    assert_int_equal(run_shell("LC_ALL=C.UTF-8 tar -C names --format=pax -cf made.tar ."), 0);
    assert_imports_as(read_made_archive(&content), listing);
    assert_int_equal(run_shell("tar -C names --format=gnu -cf made.tar ."), 0);
    assert_imports_as(read_made_archive(&content), listing);
}

static void holes_in_sparse_files_read_as_zeros(void **state)
{
    AUTO_FREE uint8_t *expected = alloc_array(3 * MIB, 1);
    AUTO_BUFFER struct buffer content = {0};

    (void)state;
    expected[MIB] = 'x';
    assert_int_equal(run_shell("truncate -s 1M holes && printf x >>holes && truncate -s 3M holes &&"
                               " tar --sparse --format=pax -cf made.tar holes"),
                     0);
    assert_imports(read_made_archive(&content));
    assert_true(bytes_equal(imported_data("holes"), (struct bytes){expected, 3 * MIB}));
}

static void deleted_data_takes_no_room_and_the_rest_survives_the_move(void **state)
{
    static const size_t sizes[] = {
        1, 4095, 4096, 4097, SPOOL_BUFFER_SIZE, 3 * SPOOL_BUFFER_SIZE + 5};
    AUTO_FREE uint8_t *data = alloc_array(4 * MIB, 1);
    struct archive *tar = tar_start();

    (void)state;
    test_random_fill(data, 4 * MIB);
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        tar_add_file(tar, "gone", (struct bytes){data, i == 3 ? 4 * MIB : 1});
        tar_add_file(tar, text_of("%zu", i), (struct bytes){data + i, sizes[i]});
    }
    assert_imports(oci_of(LAYERS(tar_finish(tar), tar_of(".wh.gone"))));
    assert_int_equal(json_get_int(imported_result(), "size"), EXT4_IMAGE_ALIGNMENT);
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
        assert_true(
            bytes_equal(imported_data(text_of("%zu", i)), (struct bytes){data + i, sizes[i]}));
}

/* e2fsck checks each name against the index. These need one block, a root alone, and two levels. */
static void big_folders_are_indexed(void **state)
{
    static const int counts[] = {15, 16, 508 * 15, 508 * 15 + 1, 16000};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
        AUTO_BUFFER struct buffer words = {0};

        buffer_printf(&words, "d/");
        for (int name = 0; name < counts[i]; name++)
            buffer_printf(&words, " d/%0255d=", name);
        assert_imports_as(tar_of(buffer_string(&words)), buffer_string(&words));
        assert_int_equal(!!(imported_inode("d").i_flags & EXT2_INDEX_FL), counts[i] > 15);
    }
}

static void the_same_files_give_the_same_image(void **state)
{
    struct bytes tar = tar_of("etc/ etc/a=1 b=>etc/a lib->usr/lib");

    (void)state;
    assert_imports(tar);
    AUTO_FREE char *first = alloc_string(json_get_string(imported_result(), "digest"));
    assert_imports(oci_of(LAYERS(tar_of("junk=0"), tar, tar_of(".wh.junk"))));
    assert_string_equal(json_get_string(imported_result(), "digest"), first);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IMPORT_TEST(owners_come_by_number_with_setuid_and_capabilities),
        IMPORT_TEST(files_are_marked_for_dax_but_not_the_c_library),
        IMPORT_TEST(times_keep_nanoseconds_and_reach_past_2038),
        IMPORT_TEST(devices_fifos_and_closed_folders_need_no_privilege),
        IMPORT_TEST(numbers_that_linux_cannot_hold_are_refused),
        IMPORT_TEST(xattrs_that_overlayfs_would_obey_are_dropped),
        IMPORT_TEST(xattrs_may_fill_a_block_and_no_more),
        IMPORT_TEST(access_control_lists_come_through_if_well_formed),
        IMPORT_TEST(symlinks_of_every_length_come_through),
        IMPORT_TEST(names_are_bytes_in_each_tar_format),
        IMPORT_TEST(holes_in_sparse_files_read_as_zeros),
        IMPORT_TEST(deleted_data_takes_no_room_and_the_rest_survives_the_move),
        IMPORT_TEST(big_folders_are_indexed),
        IMPORT_TEST(the_same_files_give_the_same_image),
    };

    return cmocka_run_group_tests_name("image filesystem", tests, NULL, NULL);
}
