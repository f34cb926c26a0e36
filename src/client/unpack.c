#include "client/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/id.h"

/* libarchive keeps all of a sparse file's map, however long the tar makes it. */
enum {
    LONGEST_HEADER = 4 * MIB
};

struct reader {
    struct unpack *unpack;
    struct archive *archive;
    struct error *err;
    size_t header_room; /* SIZE_MAX while content is read */
    bool source_failed; /* and `err` says how */
    char *temporary;    /* the name under which each entry is made */
};

/* A name in an open folder below the destination. An empty name is the destination itself. */
struct place {
    int folder_fd;
    char name[NAME_MAX + 1];
};

static void reader_free(struct reader *reader)
{
    archive_read_free(reader->archive);
    free(reader->temporary);
}

static void place_close(struct place *place)
{
    fd_close(&place->folder_fd);
}

static la_ssize_t pull(struct archive *archive, void *argument, const void **data)
{
    struct reader *reader = argument;
    struct bytes piece;

    (void)archive;
    if (reader->unpack->read(reader->unpack->context, &piece, reader->err) < 0) {
        reader->source_failed = true;
        return ARCHIVE_FATAL;
    }
    if (piece.size > reader->header_room) {
        error_set(reader->err, ERROR_INVALID, "the sandbox sent a tar with an endless header");
        reader->source_failed = true;
        return ARCHIVE_FATAL;
    }
    reader->header_room -= piece.size;
    *data = piece.data;
    return (la_ssize_t)piece.size;
}

static int fail_reading(struct reader *reader)
{
    const char *reason = archive_error_string(reader->archive);

    if (reader->source_failed)
        return -1;
    return error_set(reader->err, ERROR_INVALID, "the sandbox sent a damaged tar: %s",
                     reason ? reason : "it ends too early");
}

static int enter(struct place *place, struct error *err)
{
    const int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    int fd = openat(place->folder_fd, place->name, flags);

    if (fd < 0 && errno == ENOENT && mkdirat(place->folder_fd, place->name, ACCESSPERMS) == 0)
        fd = openat(place->folder_fd, place->name, flags);
    if (fd < 0 && errno == ENOTDIR)
        return error_set(err, ERROR_INVALID, "it leads through \"%s\", which is a link or a file",
                         place->name);
    if (fd < 0)
        return error_errno(err, "opening \"%s\"", place->name);
    fd_close(&place->folder_fd);
    place->folder_fd = fd;
    return 0;
}

static int find_place(const struct unpack *unpack, const char *path, struct place *place,
                      struct error *err)
{
    if (path[0] == '/' || strlen(path) >= PATH_MAX)
        return error_set(err, ERROR_INVALID, "the name is absolute or too long");
    place->folder_fd = fcntl(unpack->folder_fd, F_DUPFD_CLOEXEC, 0);
    if (place->folder_fd < 0)
        return error_errno(err, "opening the destination");

    AUTO_FREE char *copy = alloc_string(path);
    for (char *rest = copy; rest;) {
        const char *part = strsep(&rest, "/");
        bool is_top = place->name[0] == '\0';

        if (part[0] == '\0' || strcmp(part, ".") == 0)
            continue;
        if (strcmp(part, "..") == 0)
            return error_set(err, ERROR_INVALID, "the name has \"..\" in it");
        if (is_top && unpack->name) {
            if (strcmp(part, unpack->name) != 0)
                return error_set(err, ERROR_INVALID, "only \"%s\" was asked for", unpack->name);
            part = unpack->new_name;
        }
        if (strlen(part) > NAME_MAX)
            return error_set(err, ERROR_INVALID, "the name is too long");
        if (!is_top && enter(place, err) < 0)
            return -1;
        memcpy(place->name, part, strlen(part) + 1);
    }
    return 0;
}

/* The owner keeps full access, or the folder could not be filled. One that exists is left alone. */
static int make_folder(const struct place *place, mode_t mode, struct error *err)
{
    struct stat status;

    if (fstatat(place->folder_fd, place->name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
        if (S_ISDIR(status.st_mode))
            return 0;
        if (!S_ISLNK(status.st_mode))
            return error_set(err, ERROR_EXISTS, "a folder cannot replace a file");
        if (unlinkat(place->folder_fd, place->name, 0) < 0)
            return error_errno(err, "replacing a link");
    }
    if (mkdirat(place->folder_fd, place->name, mode | S_IRWXU) < 0)
        return error_errno(err, "making the folder");
    return 0;
}

static int make_file(struct reader *reader, struct archive_entry *entry, int folder_fd)
{
    struct error *err = reader->err;
    AUTO_FD int fd = openat(folder_fd, reader->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                            archive_entry_perm(entry) & ACCESSPERMS);
    const void *data;
    size_t size;
    la_int64_t offset;
    int result;

    if (fd < 0)
        return error_errno(err, "making the file");
    while ((result = archive_read_data_block(reader->archive, &data, &size, &offset)) == ARCHIVE_OK)
        if (fd_pwrite_all(fd, data, size, (uint64_t)offset, err) < 0)
            return -1;
    if (result != ARCHIVE_EOF)
        return fail_reading(reader);

    /* A sparse file may end in a hole. */
    const struct timespec times[] = {{.tv_nsec = UTIME_NOW}, {archive_entry_mtime(entry), 0}};
    if (ftruncate(fd, archive_entry_size(entry)) < 0 || futimens(fd, times) < 0)
        return error_errno(err, "finishing the file");
    return 0;
}

static int make_hard_link(struct reader *reader, const char *target, int folder_fd)
{
    AUTO(place_close) struct place old = {.folder_fd = -1};
    struct error *err = reader->err;
    struct stat status;

    if (find_place(reader->unpack, target, &old, err) < 0)
        return error_wrap(err, "linking to \"%s\"", target);
    if (fstatat(old.folder_fd, old.name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        !(S_ISREG(status.st_mode) || S_ISLNK(status.st_mode)) ||
        status.st_mode & (S_ISUID | S_ISGID))
        return error_set(err, ERROR_INVALID, "it links to \"%s\", which was not copied", target);
    if (linkat(old.folder_fd, old.name, folder_fd, reader->temporary, 0) < 0)
        return error_errno(err, "linking to \"%s\"", target);
    return 0;
}

static int make_temporary(struct reader *reader, struct archive_entry *entry, int folder_fd)
{
    const char *target = archive_entry_symlink(entry);

    if (archive_entry_hardlink(entry))
        return make_hard_link(reader, archive_entry_hardlink(entry), folder_fd);
    if (archive_entry_filetype(entry) == AE_IFREG)
        return make_file(reader, entry, folder_fd);
    if (symlinkat(target ? target : "", folder_fd, reader->temporary) < 0)
        return error_errno(reader->err, "making the link");
    return 0;
}

static int replace_file(struct reader *reader, struct archive_entry *entry,
                        const struct place *place)
{
    int result = make_temporary(reader, entry, place->folder_fd);

    if (result == 0 &&
        renameat(place->folder_fd, reader->temporary, place->folder_fd, place->name) < 0)
        result = errno == EISDIR
                     ? error_set(reader->err, ERROR_EXISTS, "a file cannot replace a folder")
                     : error_errno(reader->err, "putting the file in place");

    /* Renaming one link of a file over another succeeds and leaves both. */
    if (result < 0 || archive_entry_hardlink(entry))
        unlinkat(place->folder_fd, reader->temporary, 0);
    return result;
}

static int unpack_entry(struct reader *reader, struct archive_entry *entry, const char *path)
{
    AUTO(place_close) struct place place = {.folder_fd = -1};
    mode_t type = archive_entry_hardlink(entry) ? AE_IFREG : archive_entry_filetype(entry);

    if (type != AE_IFREG && type != AE_IFDIR && type != AE_IFLNK) {
        reader->unpack->skipped++;
        return 0;
    }
    if (find_place(reader->unpack, path, &place, reader->err) < 0)
        return -1;
    if (place.name[0] == '\0')
        return type == AE_IFDIR ? 0 : error_set(reader->err, ERROR_INVALID, "a file has no name");
    if (type == AE_IFDIR)
        return make_folder(&place, archive_entry_perm(entry) & ACCESSPERMS, reader->err);
    return replace_file(reader, entry, &place);
}

static int read_header(struct reader *reader, struct archive_entry **entry)
{
    reader->header_room = LONGEST_HEADER;

    int result = archive_read_next_header(reader->archive, entry);
    reader->header_room = SIZE_MAX;
    return result;
}

int unpack_tar(struct unpack *unpack, struct error *err)
{
    AUTO(reader_free)
    struct reader reader = {
        .unpack = unpack,
        .archive = archive_read_new(),
        .err = err,
        .header_room = LONGEST_HEADER,
        .temporary = alloc_printf(".hutch-%s", id_new().text),
    };

    archive_read_support_format_tar(reader.archive);
    if (archive_read_open(reader.archive, &reader, NULL, pull, NULL) != ARCHIVE_OK)
        return fail_reading(&reader);
    for (bool first = true;; first = false) {
        struct archive_entry *entry;
        int result = read_header(&reader, &entry);

        if (result == ARCHIVE_EOF)
            return 0;

        /* A name that is not text in this locale draws a warning, and is kept byte for byte. */
        if ((result != ARCHIVE_OK && result != ARCHIVE_WARN) || !archive_entry_pathname(entry))
            return fail_reading(&reader);

        AUTO_FREE char *path = alloc_string(archive_entry_pathname(entry));
        unpack->expected_bytes = first ? (uint64_t)archive_entry_size(entry) : 0;
        if (unpack_entry(&reader, entry, path) < 0)
            return error_wrap(err, "unpacking \"%.200s\"", path);
    }
}
