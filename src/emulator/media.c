#include "emulator/media.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/install.h"
#include "base/text.h"
#include "emulator/tools.h"

#define UNFINISHED "unfinished"

enum {
    MAX_INITRD_FILE_SIZE = 64 * MIB,
    CONSOLE_MAJOR = 5,
    CONSOLE_MINOR = 1,
    CPIO_ALIGNMENT = 4,
};

static int create_unfinished(const char *folder, struct error *err)
{
    AUTO_FREE char *path = alloc_printf("%s/" UNFINISHED, folder);

    unlink(path);

    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 ? error_errno(err, "creating %s", path) : fd;
}

/* Gives the unfinished file its name, once it would survive a power cut. */
static int publish(const char *folder, int fd, const char *path, struct error *err)
{
    AUTO_FD int folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fsync(fd) < 0 || renameat(folder_fd, UNFINISHED, AT_FDCWD, path) < 0 ||
        fsync(folder_fd) < 0)
        return error_errno(err, "writing %s", path);
    return 0;
}

static int copy_image(const char *folder, const char *source, const char *kept, struct error *err)
{
    AUTO_FD int from = open(source, O_RDONLY | O_CLOEXEC);

    if (from < 0)
        return error_errno(err, "opening %s", source);

    AUTO_FD int to = create_unfinished(folder, err);
    if (to < 0)
        return -1;
    if (ioctl(to, FICLONE, from) < 0) {
        ssize_t count;

        log_info("copying the default image to %s", folder);
        while ((count = sendfile(to, from, NULL, GIB)) > 0)
            continue;
        if (count < 0)
            return error_errno(err, "copying %s to %s", source, folder);
    }
    return publish(folder, to, kept, err);
}

static int is_image(const struct dirent *entry)
{
    return strspn(entry->d_name, "0123456789abcdef") == DIGEST_TEXT_SIZE - 1 &&
           strcmp(entry->d_name + DIGEST_TEXT_SIZE - 1, ".img") == 0;
}

static int list_images(const char *folder, struct media_images *images, struct error *err)
{
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_image, alphasort);

    if (count < 0)
        return error_errno(err, "listing %s", folder);
    images->count = (size_t)MIN(count, EMULATOR_MAX_IMAGES);
    for (int i = 0; i < count; i++) {
        if (i < EMULATOR_MAX_IMAGES)
            TEXT_COPY(images->names[i], entries[i]->d_name);
        free(entries[i]);
    }
    if (count > EMULATOR_MAX_IMAGES)
        return error_set(err, ERROR_CAPACITY,
                         "%s holds more than %d images; remove the oldest, once no sandbox or "
                         "checkpoint uses them",
                         folder, EMULATOR_MAX_IMAGES);
    return 0;
}

int media_keep_images(const char *folder, const char *share_dir, struct media_images *images,
                      struct error *err)
{
    AUTO_FREE char *shipped_folder = alloc_printf("%s/images", share_dir);
    AUTO_FREE char *kept_folder = alloc_printf("%s/" MEDIA_IMAGES, folder);

    if (folder_make(kept_folder, 0700, err) < 0 || list_images(shipped_folder, images, err) < 0)
        return -1;
    for (size_t i = 0; i < images->count; i++) {
        AUTO_FREE char *source = alloc_printf("%s/%s", shipped_folder, images->names[i]);
        AUTO_FREE char *kept = alloc_printf("%s/%s", kept_folder, images->names[i]);

        if (access(kept, F_OK) < 0 &&
            linkat(AT_FDCWD, source, AT_FDCWD, kept, AT_SYMLINK_FOLLOW) < 0 &&
            copy_image(folder, source, kept, err) < 0)
            return -1;
    }
    return list_images(kept_folder, images, err);
}

static int make_disk(const char *folder, const char *path, uint64_t size, struct error *err)
{
    AUTO_FREE char *mke2fs = tool_find(TOOL_MKE2FS, err);
    AUTO_FREE char *unfinished = alloc_printf("%s/" UNFINISHED, folder);
    AUTO_FD int fd = mke2fs ? create_unfinished(folder, err) : -1;
    AUTO_BUFFER struct buffer output = {0};

    if (fd < 0)
        return -1;
    if (ftruncate(fd, (off_t)size) < 0)
        return error_errno(err, "making a disk in %s", folder);

    /* A sparse file reads as zeros, so nothing needs to be cleared. */
    const char *const argv[] = {mke2fs,
                                "-q",
                                "-F",
                                "-text4",
                                "-b4096",
                                "-m1",
                                "-Elazy_itable_init=1,lazy_journal_init=1",
                                unfinished,
                                NULL};
    if (tool_run(argv, &output, err) < 0)
        return -1;
    return publish(folder, fd, path, err);
}

int media_prepare_disk(const char *folder, uint64_t size, struct error *err)
{
    AUTO_FREE char *path = alloc_printf("%s/" MEDIA_DISK, folder);
    struct stat disk;

    if (stat(path, &disk) < 0)
        return errno == ENOENT ? make_disk(folder, path, size, err)
                               : error_errno(err, "reading %s", path);
    if ((uint64_t)disk.st_size < size && truncate(path, (off_t)size) < 0)
        return error_errno(err, "growing %s", path);
    return 0;
}

static void append_aligned(struct buffer *archive, const void *data, size_t size)
{
    static const uint8_t zeros[CPIO_ALIGNMENT];

    buffer_append(archive, data, size);
    buffer_append(archive, zeros, -archive->size % CPIO_ALIGNMENT);
}

/* The format is "newc": Documentation/driver-api/early-userspace/buffer-format.rst in Linux. */
static void add_entry(struct buffer *archive, const char *name, mode_t mode, struct bytes content)
{
    const bool is_console = S_ISCHR(mode);
    const size_t fields[] = {
        archive->size, /* a unique inode number */
        mode,
        0,
        0,
        1,
        0,
        content.size,
        0,
        0,
        is_console ? CONSOLE_MAJOR : 0,
        is_console ? CONSOLE_MINOR : 0,
        strlen(name) + 1,
        0,
    };

    buffer_printf(archive, "070701");
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
        buffer_printf(archive, "%08zx", fields[i]);
    append_aligned(archive, name, strlen(name) + 1);
    append_aligned(archive, content.data, content.size);
}

static int add_file(struct buffer *archive, const char *name, const char *source, struct error *err)
{
    AUTO_BUFFER struct buffer content = {0};

    if (file_read(AT_FDCWD, source, MAX_INITRD_FILE_SIZE, &content, err) < 0)
        return -1;
    add_entry(archive, name, S_IFREG | 0755, buffer_bytes(&content));
    return 0;
}

/* Each module's name starts with its place in the order of loading. */
static int add_modules(struct buffer *archive, const char *share_dir, struct error *err)
{
    AUTO_FREE char *order_path = alloc_printf("%s/host-modules/order", share_dir);
    AUTO_BUFFER struct buffer order = {0};

    if (file_read(AT_FDCWD, order_path, 64 * KIB, &order, err) < 0)
        return -1;
    add_entry(archive, INNER_MODULES, S_IFDIR | 0755, (struct bytes){0});

    char *rest = buffer_string(&order);
    const char *module;
    for (unsigned place = 0; (module = strsep(&rest, "\n")) && module[0]; place++) {
        AUTO_FREE char *name = alloc_printf(INNER_MODULES "/%03u-%s", place, module);
        AUTO_FREE char *source = alloc_printf("%s/host-modules/%s", share_dir, module);

        if (add_file(archive, name, source, err) < 0)
            return -1;
    }
    return 0;
}

int media_write_initrd(const char *folder, const char *share_dir, struct error *err)
{
    AUTO_FREE char *init = install_path("libexec/hutch/" MEDIA_INIT_PROGRAM);
    AUTO_FREE char *path = alloc_printf("%s/" MEDIA_INITRD, folder);
    AUTO_BUFFER struct buffer archive = {0};

    add_entry(&archive, "/dev", S_IFDIR | 0755, (struct bytes){0});
    add_entry(&archive, "/dev/console", S_IFCHR | 0600, (struct bytes){0});
    if (add_file(&archive, "/init", init, err) < 0 || add_modules(&archive, share_dir, err) < 0)
        return -1;
    add_entry(&archive, "TRAILER!!!", 0, (struct bytes){0});
    return file_write(AT_FDCWD, path, buffer_bytes(&archive), 0600, err);
}
