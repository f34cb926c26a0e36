#include "image/imported.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "image/archives.h"
#include "image/ext4.h"
#include "image/import.h"
#include "testing.h"

struct image_limits next_limits = IMAGE_DEFAULT_LIMITS;

static json_object *result;
static ext2_filsys fs;
static struct buffer answer; /* what the last question returned */

const char *import_folder(void)
{
    static const char *folder;

    return folder ? folder : (folder = test_folder());
}

int run_shell(const char *format, ...)
{
    AUTO_FREE char *command = NULL;
    va_list arguments;
    pid_t child;
    int status;

    va_start(arguments, format);
    assert_true(vasprintf(&command, format, arguments) >= 0);
    va_end(arguments);

    AUTO_FREE char *script =
        alloc_printf("PATH=$PATH:/usr/sbin:/sbin; cd '%s' && %s", import_folder(), command);
    char *argv[] = {(char *)"sh", (char *)"-c", script, NULL};
    assert_int_equal(posix_spawnp(&child, "sh", NULL, NULL, argv, environ), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void forget_import(void)
{
    json_cleanup(&result);
    if (fs)
        ext2fs_close_free(&fs);
}

int imported_free(void **state)
{
    forget_import();
    buffer_free(&answer);
    return archives_free(state);
}

static void try_import(struct bytes archive, struct error *err)
{
    AUTO_FREE char *input_path = alloc_printf("%s/archive", import_folder());
    AUTO_FREE char *image_path = alloc_printf("%s/image", import_folder());

    assert_ok(file_write(AT_FDCWD, input_path, archive, 0600, err), err);
    AUTO_FD int input = open(input_path, O_RDONLY | O_CLOEXEC);
    AUTO_FD int image = open(image_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    forget_import();
    result = import_image(input, image, &next_limits, err);
    next_limits = (struct image_limits)IMAGE_DEFAULT_LIMITS;
    if (!result)
        return;
    assert_ok(import_add_digest(result, image, err), err);
    assert_int_equal(ext2fs_open(image_path, EXT2_FLAG_64BITS, 0, 0, unix_io_manager, &fs), 0);
}

void assert_imports(struct bytes archive)
{
    struct error err = {0};

    try_import(archive, &err);
    if (!result)
        fail_msg("the import failed: %s", err.message);
    assert_int_equal(json_get_int(result, "size") % EXT4_IMAGE_ALIGNMENT, 0);

    /* e2fsck exits with 0 after some of its complaints, but always asks whether to fix them. */
    assert_int_equal(run_shell("e2fsck -fn image >report 2>&1 && ! grep -q '? no' report ||"
                               " { head -n 40 report; false; }"),
                     0);
    assert_int_equal(run_shell("[ $(stat -c %%s image) = %lld ] && sha256sum image | grep -q %s",
                               (long long)json_get_int(result, "size"),
                               json_get_string(result, "digest")),
                     0);
}

void assert_imports_as(struct bytes archive, const char *listing)
{
    assert_imports(archive);
    assert_string_equal(imported_listing(), listing);
}

void assert_refused(struct bytes archive, enum error_code code, const char *text)
{
    struct error err = {0};

    try_import(archive, &err);
    assert_null(result);
    assert_error(&err, code, text);
}

json_object *imported_result(void)
{
    return result;
}

static struct ext2_inode_large read_inode(ext2_ino_t number)
{
    struct ext2_inode_large inode;

    assert_int_equal(ext2fs_read_inode_full(fs, number, EXT2_INODE(&inode), sizeof(inode)), 0);
    return inode;
}

static void append_data(struct buffer *out, ext2_ino_t number)
{
    struct ext2_inode_large inode = read_inode(number);
    ext2_file_t file;
    unsigned size;

    if (ext2fs_is_fast_symlink(EXT2_INODE(&inode))) {
        buffer_append(out, inode.i_block, inode.i_size);
        return;
    }
    assert_int_equal(ext2fs_file_open(fs, number, 0, &file), 0);
    assert_int_equal(
        ext2fs_file_read(file, buffer_reserve(out, inode.i_size + 1), inode.i_size, &size), 0);
    out->size += size;
    ext2fs_file_close(file);
}

struct words {
    struct buffer list; /* of pointers to strings */
    const char *folder;
};

static int add_word(struct ext2_dir_entry *record, int offset, int size, char *block, void *context)
{
    struct words *words = context;
    struct ext2_inode_large inode = read_inode(record->inode);
    AUTO_FREE char *name = strndup(record->name, (size_t)ext2fs_dirent_name_len(record));
    struct buffer word = {0};

    (void)offset, (void)size, (void)block;
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return 0;
    buffer_printf(&word, "%s%s%s", words->folder, name,
                  S_ISDIR(inode.i_mode)   ? "/"
                  : S_ISLNK(inode.i_mode) ? "->"
                                          : "=");
    if (S_ISREG(inode.i_mode) || S_ISLNK(inode.i_mode))
        append_data(&word, record->inode);
    if (!S_ISDIR(inode.i_mode) && inode.i_links_count > 1)
        buffer_printf(&word, "*%u", inode.i_links_count);
    buffer_append(&words->list, &(char *){buffer_string(&word)}, sizeof(char *));

    if (S_ISDIR(inode.i_mode)) {
        const char *outer = words->folder;
        words->folder = buffer_string(&word);
        assert_int_equal(ext2fs_dir_iterate(fs, record->inode, 0, NULL, add_word, words), 0);
        words->folder = outer;
    }
    return 0;
}

static int compare_words(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

const char *imported_listing(void)
{
    struct words words = {.folder = ""};

    assert_int_equal(ext2fs_dir_iterate(fs, EXT2_ROOT_INO, 0, NULL, add_word, &words), 0);

    AUTO_FREE char **list = (char **)buffer_string(&words.list);
    size_t count = words.list.size / sizeof(char *);
    qsort(list, count, sizeof(char *), compare_words);
    answer.size = 0;
    for (size_t i = 0; i < count; i++) {
        buffer_printf(&answer, "%s%s", i ? " " : "", list[i]);
        free(list[i]);
    }
    return buffer_string(&answer);
}

static ext2_ino_t look_up(const char *path)
{
    ext2_ino_t number;

    assert_int_equal(ext2fs_namei(fs, EXT2_ROOT_INO, EXT2_ROOT_INO, path, &number), 0);
    return number;
}

struct ext2_inode_large imported_inode(const char *path)
{
    return read_inode(look_up(path));
}

struct bytes imported_data(const char *path)
{
    answer.size = 0;
    append_data(&answer, look_up(path));
    return buffer_bytes(&answer);
}

struct bytes imported_xattr(const char *path, const char *name)
{
    struct ext2_xattr_handle *xattrs;
    AUTO_FREE void *value = NULL;
    size_t size;

    assert_int_equal(ext2fs_xattrs_open(fs, look_up(path), &xattrs), 0);
    assert_int_equal(ext2fs_xattrs_read(xattrs), 0);
    errcode_t code = ext2fs_xattr_get(xattrs, name, &value, &size);
    ext2fs_xattrs_close(&xattrs);
    if (code == EXT2_ET_EA_KEY_NOT_FOUND)
        return (struct bytes){0};
    assert_int_equal(code, 0);
    answer.size = 0;
    buffer_string(&answer);
    buffer_append(&answer, value, size);
    return buffer_bytes(&answer);
}
