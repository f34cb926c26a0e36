#include "agent/files/place.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"

enum {
    MOST_LINKS = 40, /* as the kernel allows */
    MOST_RETRIES = 64,
    LONGEST_SHOWN_PATH = 512,
};

static void append_components(struct buffer *out, const char *path)
{
    while (*path) {
        size_t length = strcspn(path, "/");

        if (length > 1 || (length == 1 && *path != '.')) {
            buffer_append(out, "/", 1);
            buffer_append(out, path, length);
        }
        path += length + (path[length] == '/');
    }
}

char *place_join(const char *folder, const char *path)
{
    struct buffer joined = {0};

    if (*path != '/')
        append_components(&joined, folder);
    append_components(&joined, path);
    if (joined.size == 0)
        buffer_append(&joined, "/", 1);
    return buffer_string(&joined);
}

bool place_is_within(const char *path, const char *folder)
{
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);

    return strncmp(path, folder, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

static enum error_code code_for(int number)
{
    switch (number) {
    case ENOENT:
        return ERROR_NOT_FOUND;
    case EEXIST:
        return ERROR_EXISTS;
    case EACCES:
    case EPERM:
    case EROFS:
        return ERROR_DENIED;
    case ENOTEMPTY:
    case EBUSY:
    case ETXTBSY:
        return ERROR_CONFLICT;
    case ENOSPC:
    case EDQUOT:
        return ERROR_DISK_FULL;
    case EFBIG:
        return ERROR_TOO_LARGE;
    case ENOTDIR:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case EINVAL:
    case EXDEV:
    case EOPNOTSUPP:
        return ERROR_INVALID;
    default:
        return ERROR_INTERNAL;
    }
}

int place_error(struct error *err, const char *action, const char *path)
{
    error_errno(err, "%s %.*s", action, LONGEST_SHOWN_PATH, path);
    err->code = code_for(errno);
    if (err->code == ERROR_DISK_FULL)
        error_wrap(err, "the sandbox's disk is full");
    return -1;
}

/* The kernel gives up with EAGAIN if anything is renamed while it follows a "..". */
int place_open(int root_fd, const char *path, int flags)
{
    struct open_how how = {.flags = (uint64_t)(flags | O_CLOEXEC), .resolve = RESOLVE_IN_ROOT};
    long fd = -1;

    for (int tries = 0; tries < MOST_RETRIES; tries++)
        if ((fd = syscall(SYS_openat2, root_fd, path, &how, sizeof(how))) >= 0 || errno != EAGAIN)
            break;
    return (int)fd;
}

int place_check_regular(const struct stat *status, const char *path, struct error *err)
{
    if (S_ISREG(status->st_mode))
        return 0;
    return error_set(err, ERROR_INVALID, "%s is %s", path,
                     S_ISDIR(status->st_mode) ? "a folder; transfer it as an archive"
                                              : "not a regular file; use a command to reach it");
}

static int open_checked(int root_fd, const char *path, int flags, struct stat *status,
                        struct error *err)
{
    AUTO_FD int fd = place_open(root_fd, path, flags);

    if (fd < 0 || fstat(fd, status) < 0)
        return place_error(err, "opening", path);
    return place_check_regular(status, path, err) < 0 ? -1 : fd_take(&fd);
}

int place_open_regular(int root_fd, const char *path, int flags, struct stat *status,
                       struct error *err)
{
    AUTO_FD int unopened = open_checked(root_fd, path, O_PATH, status, err);

    if (unopened < 0)
        return -1;
    return open_checked(root_fd, path, flags | O_NONBLOCK | O_NOCTTY, status, err);
}

static int make_one_folder(int parent_fd, const char *name, const struct place_owner *owner)
{
    if (mkdirat(parent_fd, name, 0777) < 0)
        return errno == EEXIST ? 0 : -1;
    if (!owner || owner->uid == (uid_t)-1)
        return 0;
    return fchownat(parent_fd, name, owner->uid, owner->gid, AT_SYMLINK_NOFOLLOW);
}

int place_make_folders(int root_fd, const char *path, const struct place_owner *owner,
                       struct error *err)
{
    AUTO_FD int fd = place_open(root_fd, path, O_PATH | O_DIRECTORY);

    if (fd >= 0)
        return fd_take(&fd);
    if (errno != ENOENT || (fd = place_open(root_fd, "/", O_PATH)) < 0)
        return place_error(err, "making the folder", path);

    AUTO_FREE char *prefix = alloc_string(path);
    for (char *name = prefix + 1, *end = name; end; name = end ? end + 1 : NULL) {
        if ((end = strchr(name, '/')))
            *end = '\0';

        int next = place_open(root_fd, prefix, O_PATH | O_DIRECTORY);
        if (next < 0 && errno == ENOENT && make_one_folder(fd, name, owner) == 0)
            next = place_open(root_fd, prefix, O_PATH | O_DIRECTORY);
        if (next < 0)
            return place_error(err, "making the folder", prefix);
        fd_close(&fd);
        fd = next;
        if (end)
            *end = '/';
    }
    return fd_take(&fd);
}

char *place_read_link(int folder_fd, const char *name)
{
    AUTO_FREE char *target = alloc_resize(NULL, PATH_MAX, 1);
    ssize_t length = readlinkat(folder_fd, name, target, PATH_MAX - 1);

    if (length < 0)
        return NULL;
    target[length] = '\0';
    return TAKE(target);
}

/* Sets the name, and returns the path of its folder. */
static char *split(struct place *place)
{
    const char *slash = strrchr(place->path, '/');
    bool named = slash[1] != '\0' && strcmp(slash, "/..") != 0;

    place->name = named ? slash + 1 : ".";
    if (!named)
        return alloc_string(place->path);
    return alloc_printf("%.*s", (int)MAX(slash - place->path, 1), place->path);
}

int place_find(struct place *place, int root_fd, const char *path, unsigned flags,
               const struct place_owner *owner, struct error *err)
{
    place->path = alloc_string(path);
    for (int links = 0; links <= MOST_LINKS; links++) {
        AUTO_FREE char *folder = split(place);

        if (flags & PLACE_MAKE_PARENTS)
            place->folder_fd = place_make_folders(root_fd, folder, owner, err);
        else if ((place->folder_fd = place_open(root_fd, folder, O_PATH | O_DIRECTORY)) < 0)
            place_error(err, "finding", path);
        if (place->folder_fd < 0)
            return -1;

        AUTO_FREE char *target =
            flags & PLACE_FOLLOW ? place_read_link(place->folder_fd, place->name) : NULL;
        if (!target)
            return 0;
        place_close(place);
        place->path = place_join(folder, target);
    }
    errno = ELOOP;
    return place_error(err, "finding", path);
}

int place_stat(const struct place *place, struct stat *status, struct error *err)
{
    if (fstatat(place->folder_fd, place->name, status, AT_SYMLINK_NOFOLLOW) < 0)
        return place_error(err, "finding", place->path);
    return 0;
}

void place_close(struct place *place)
{
    fd_close(&place->folder_fd);
    free(place->path);
    *place = PLACE_CLOSED;
}
