#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"

enum {
    READ_STEP = 16 * KIB
};

void fd_close(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

int fd_take(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}

int fd_set_nonblocking(int fd, struct error *err)
{
    int flags = fcntl(fd, F_GETFL);

    if (flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0)
        return error_errno(err, "making a descriptor non-blocking");
    return 0;
}

int fd_write_all(int fd, const void *data, size_t size, struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done));

        if (count < 0)
            return error_errno(err, "write");
        done += (size_t)count;
    }
    return 0;
}

int fd_pwrite_all(int fd, const void *data, size_t size, uint64_t offset, struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(
            pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done)));

        if (count < 0)
            return error_errno(err, "write");
        done += (size_t)count;
    }
    return 0;
}

int fd_pread_all(int fd, void *data, size_t size, uint64_t offset, struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            TEMP_FAILURE_RETRY(pread(fd, (char *)data + done, size - done, (off_t)(offset + done)));

        if (count < 0)
            return error_errno(err, "read");
        if (count == 0)
            return error_set(err, ERROR_CORRUPT, "the file ends too early");
        done += (size_t)count;
    }
    return 0;
}

int fd_read_to_end(int fd, size_t limit, struct buffer *content, struct error *err)
{
    for (size_t total = 0; total <= limit;) {
        uint8_t *room = buffer_reserve(content, READ_STEP);
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, room, READ_STEP));

        if (count <= 0)
            return count < 0 ? error_errno(err, "read") : 0;
        content->size += (size_t)count;
        total += (size_t)count;
    }
    return error_set(err, ERROR_TOO_LARGE, "it is larger than the limit of %zu bytes", limit);
}

/* Left to itself, ext4 reserves room a block at a time, which is a fifth of a buffered write. */
void fd_prepare_write(int fd, uint64_t offset, uint64_t size)
{
    const uint64_t worth_a_call = 256 * KIB;

    if (size >= worth_a_call)
        fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size);
}

int fd_size(int fd, uint64_t *size, struct error *err)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return error_errno(err, "reading a file's size");
    *size = (uint64_t)status.st_size;
    if (S_ISBLK(status.st_mode) && ioctl(fd, BLKGETSIZE64, size) < 0)
        return error_errno(err, "reading a device's size");
    return 0;
}

int file_read(int dir_fd, const char *path, size_t limit, struct buffer *content, struct error *err)
{
    AUTO_FD int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);

    if (fd < 0 && errno == ENOENT)
        return error_set(err, ERROR_NOT_FOUND, "%s does not exist", path);
    if (fd < 0)
        return error_errno(err, "opening %s", path);
    if (fd_read_to_end(fd, limit, content, err) < 0)
        return error_wrap(err, "reading %s", path);
    return 0;
}

int file_write(int dir_fd, const char *path, struct bytes content, mode_t mode, struct error *err)
{
    AUTO_FD int fd = openat(dir_fd, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);

    if (fd < 0)
        return error_errno(err, "opening %s", path);
    if (fd_write_all(fd, content.data, content.size, err) < 0)
        return error_wrap(err, "%s", path);
    return 0;
}

int folder_make(const char *path, mode_t mode, struct error *err)
{
    for (size_t end = 1; end <= strlen(path); end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;

        AUTO_FREE char *prefix = alloc_printf("%.*s", (int)end, path);
        if (mkdir(prefix, mode) < 0 && errno != EEXIST)
            return error_errno(err, "making the folder %s", prefix);
    }
    return 0;
}
