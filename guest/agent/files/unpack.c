/*
 * Unpacks a tar into a folder, which is the root for all of its names and links, so that nothing
 * lands outside it. The tar's owners mean nothing here, and are passed over. Each file arrives
 * whole or not at all, but those before a failure stay.
 */
#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "agent/files/draft.h"
#include "agent/files/requests.h"
#include "agent/workload.h"
#include "base/alloc.h"
#include "base/fd.h"

/* A folder gets its mode and time last: the one may forbid writing, and writing changes the other.
 */
struct new_folder {
    char *path;
    mode_t mode;
    struct timespec modified;
};

struct unpacking {
    struct exchange *exchange;
    struct archive *tar;
    int root_fd;
    struct place_owner owner;
    bool data_ended;
    struct error data_error; /* why the data stopped, if it was not the tar's fault */
    struct new_folder *folders;
    size_t folder_count;
};

static void unpacking_free(struct unpacking *unpacking)
{
    for (size_t i = 0; i < unpacking->folder_count; i++)
        free(unpacking->folders[i].path);
    free(unpacking->folders);
    archive_read_free(unpacking->tar);
    fd_close(&unpacking->root_fd);
}

static la_ssize_t receive_block(struct archive *tar, void *argument, const void **block)
{
    struct unpacking *unpacking = argument;
    struct bytes data = {0};
    int more = unpacking->data_ended
                   ? 0
                   : exchange_read_data(unpacking->exchange, &data, &unpacking->data_error);

    (void)tar;
    unpacking->data_ended = more <= 0;
    *block = data.data;
    return more < 0 ? -1 : (la_ssize_t)data.size;
}

static int fail(const struct unpacking *unpacking, struct error *err)
{
    const char *reason = archive_error_string(unpacking->tar);

    if (unpacking->data_error.code == ERROR_NONE)
        return error_set(err, ERROR_INVALID, "this is not a whole, uncompressed tar: %s",
                         reason ? reason : "it is damaged");
    *err = unpacking->data_error;
    return -1;
}

static int find_member(const struct unpacking *unpacking, const char *name, unsigned flags,
                       struct place *place, struct error *err)
{
    AUTO_FREE char *path = place_join("/", name ? name : "");
    AUTO_FREE char *closed = alloc_printf("%s/", path);

    if (strstr(closed, "/../"))
        return error_set(err, ERROR_INVALID, "the tar's name \"%s\" has \"..\" in it", name);
    return place_find(place, unpacking->root_fd, path, flags, &unpacking->owner, err);
}

static struct timespec modified_of(struct archive_entry *header)
{
    return (struct timespec){archive_entry_mtime(header), archive_entry_mtime_nsec(header)};
}

/* A time that the filesystem cannot hold is no reason to fail. */
static void set_modified(const struct place *place, struct timespec modified)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, modified};

    utimensat(place->folder_fd, place->name, times, AT_SYMLINK_NOFOLLOW);
}

static int unpack_content(struct unpacking *unpacking, int fd, struct archive_entry *header,
                          const char *path, struct error *err)
{
    la_int64_t end = 0;

    for (;;) {
        const void *block;
        size_t size;
        la_int64_t offset;
        int status = archive_read_data_block(unpacking->tar, &block, &size, &offset);

        if (status == ARCHIVE_EOF)
            break;
        if (status != ARCHIVE_OK)
            return fail(unpacking, err);
        if (fd_pwrite_all(fd, block, size, (uint64_t)offset, err) < 0)
            return place_error(err, "writing", path);
        if (size > 0)
            end = offset + (la_int64_t)size;
    }
    /* A sparse file may end with a hole. */
    if (end < archive_entry_size(header) && ftruncate(fd, archive_entry_size(header)) < 0)
        return place_error(err, "writing", path);
    return 0;
}

static int unpack_file(struct unpacking *unpacking, struct archive_entry *header,
                       const struct place *place, bool replacing, struct error *err)
{
    const struct file_settings settings = {archive_entry_perm(header) & ALLPERMS, unpacking->owner};
    AUTO_DRAFT struct draft draft = DRAFT_CLOSED;

    if (draft_open(&draft, place, replacing, S_IRUSR | S_IWUSR, err) < 0 ||
        unpack_content(unpacking, draft.fd, header, place->path, err) < 0)
        return -1;
    return draft_publish(&draft, &settings, err);
}

static int unpack_folder(struct unpacking *unpacking, struct archive_entry *header,
                         const struct place *place, struct error *err)
{
    const struct file_settings settings = {FILE_NO_MODE, unpacking->owner};

    if (mkdirat(place->folder_fd, place->name, S_IRWXU | archive_entry_perm(header)) < 0)
        return place_error(err, "making the folder", place->path);
    unpacking->folders =
        alloc_resize(unpacking->folders, unpacking->folder_count + 1, sizeof(struct new_folder));
    unpacking->folders[unpacking->folder_count++] = (struct new_folder){
        alloc_string(place->path), archive_entry_perm(header) & ALLPERMS, modified_of(header)};
    return file_settings_apply(&settings, place, err);
}

static int unpack_hard_link(const struct unpacking *unpacking, const char *target,
                            const struct place *place, const struct stat *old, struct error *err)
{
    AUTO_PLACE struct place source = PLACE_CLOSED;
    struct stat status;

    if (find_member(unpacking, target, 0, &source, err) < 0 ||
        place_stat(&source, &status, err) < 0)
        return -1;
    if (old && old->st_ino == status.st_ino && old->st_dev == status.st_dev)
        return 0;
    if ((old && unlinkat(place->folder_fd, place->name, 0) < 0) ||
        linkat(source.folder_fd, source.name, place->folder_fd, place->name, 0) < 0)
        return place_error(err, "linking", place->path);
    return 0;
}

static int unpack_special(const struct unpacking *unpacking, struct archive_entry *header,
                          const struct place *place, bool replacing, struct error *err)
{
    const char *target = archive_entry_symlink(header);
    bool is_link = archive_entry_filetype(header) == AE_IFLNK;
    const struct file_settings settings = {
        is_link ? FILE_NO_MODE : archive_entry_perm(header) & ALLPERMS, unpacking->owner};

    if ((replacing && unlinkat(place->folder_fd, place->name, 0) < 0) ||
        (is_link ? symlinkat(target ? target : "", place->folder_fd, place->name)
                 : mknodat(place->folder_fd, place->name, archive_entry_filetype(header),
                           archive_entry_rdev(header))) < 0)
        return place_error(err, "making", place->path);
    return file_settings_apply(&settings, place, err);
}

static int unpack_entry(struct unpacking *unpacking, struct archive_entry *header,
                        struct error *err)
{
    const char *hard_link = archive_entry_hardlink(header);
    bool is_folder = !hard_link && archive_entry_filetype(header) == AE_IFDIR;
    AUTO_PLACE struct place place = PLACE_CLOSED;
    struct stat old;

    /* A link to a folder, such as /lib, stays and is filled, and so does a folder. */
    if (find_member(unpacking, archive_entry_pathname(header),
                    PLACE_MAKE_PARENTS | (is_folder ? PLACE_FOLLOW : 0), &place, err) < 0)
        return -1;

    bool exists = fstatat(place.folder_fd, place.name, &old, AT_SYMLINK_NOFOLLOW) == 0;
    if (exists && is_folder != S_ISDIR(old.st_mode))
        return error_set(err, ERROR_CONFLICT, "%s is %s here, but not in the tar; remove it first",
                         place.path + 1, is_folder ? "a file" : "a folder");
    if (is_folder)
        return exists ? 0 : unpack_folder(unpacking, header, &place, err);
    if (hard_link)
        return unpack_hard_link(unpacking, hard_link, &place, exists ? &old : NULL, err);
    if (archive_entry_filetype(header) == AE_IFREG
            ? unpack_file(unpacking, header, &place, exists, err) < 0
            : unpack_special(unpacking, header, &place, exists, err) < 0)
        return -1;
    set_modified(&place, modified_of(header));
    return 0;
}

static int finish_folders(const struct unpacking *unpacking, struct error *err)
{
    for (size_t i = unpacking->folder_count; i-- > 0;) {
        const struct new_folder *folder = &unpacking->folders[i];
        const struct file_settings settings = {folder->mode, PLACE_NO_OWNER};
        AUTO_PLACE struct place place = PLACE_CLOSED;

        if (place_find(&place, unpacking->root_fd, folder->path, PLACE_FOLLOW, NULL, err) < 0 ||
            file_settings_apply(&settings, &place, err) < 0)
            return -1;
        set_modified(&place, folder->modified);
    }
    return 0;
}

static int unpack_all(struct unpacking *unpacking, struct error *err)
{
    struct archive_entry *header;
    const void *padding;
    int status;

    archive_read_support_format_tar(unpacking->tar);
    if (archive_read_open(unpacking->tar, unpacking, NULL, receive_block, NULL) != ARCHIVE_OK)
        return fail(unpacking, err);

    /* It warns of names that are not ASCII, and then gives their bytes as they are. */
    while ((status = archive_read_next_header(unpacking->tar, &header)) == ARCHIVE_OK ||
           status == ARCHIVE_WARN)
        if (unpack_entry(unpacking, header, err) < 0)
            return -1;
    if (status != ARCHIVE_EOF)
        return fail(unpacking, err);
    while (!unpacking->data_ended)
        if (receive_block(unpacking->tar, unpacking, &padding) < 0)
            return fail(unpacking, err);
    return finish_folders(unpacking, err);
}

int serve_archive_write(struct exchange *exchange, struct error *err)
{
    AUTO_FREE char *path = file_field_path(exchange, AGENT_FIELD_PATH, err);
    struct file_settings settings;

    if (!path || file_field_settings(exchange, &settings, err) < 0)
        return -1;

    AUTO(unpacking_free)
    struct unpacking unpacking = {
        .exchange = exchange,
        .tar = archive_read_new(),
        .root_fd = place_make_folders(workload.root_fd, path, &settings.owner, err),
        .owner = settings.owner,
    };
    if (unpacking.root_fd < 0)
        return -1;
    return unpack_all(&unpacking, err) < 0 ? error_wrap(err, "unpacking into %s", path) : 0;
}
