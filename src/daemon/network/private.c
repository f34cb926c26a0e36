#include "daemon/network/private.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fiber.h"

/* One name serves all, so a crash leaves at most one, until the next write. */
#define UNFINISHED ".unfinished"

struct job {
    const char *folder;
    const char *name;
    const struct bytes *content;
    struct error *err;
    int result;
};

static int replace(int folder_fd, const char *name, struct bytes content, struct error *err)
{
    AUTO_FD int fd = openat(folder_fd, UNFINISHED, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    if (fd < 0)
        return error_errno(err, "creating it");

    int result = fd_write_all(fd, content.data, content.size, err);
    if (result == 0 && (fsync(fd) < 0 || renameat(folder_fd, UNFINISHED, folder_fd, name) < 0))
        result = error_errno(err, "storing it");
    if (result < 0)
        unlinkat(folder_fd, UNFINISHED, 0);
    return result;
}

static int set(const struct job *job, struct error *err)
{
    if (folder_make(job->folder, 0700, err) < 0)
        return -1;

    AUTO_FD int folder_fd = open(job->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0)
        return error_errno(err, "opening its folder");
    if (job->content && replace(folder_fd, job->name, *job->content, err) < 0)
        return -1;
    if (!job->content && unlinkat(folder_fd, job->name, 0) < 0 && errno != ENOENT)
        return error_errno(err, "removing it");
    return fsync(folder_fd) < 0 ? error_errno(err, "syncing its folder") : 0;
}

static void run_job(void *argument)
{
    struct job *job = argument;

    job->result = set(job, job->err);
}

int private_file_set(const char *folder, const char *name, const struct bytes *content,
                     struct error *err)
{
    static struct fiber_lock writing;
    struct job job = {folder, name, content, err, -1};
    FIBER_LOCKED(&writing);

    fiber_offload(run_job, &job);
    return job.result < 0 ? error_wrap(err, "%s/%s", folder, name) : 0;
}
