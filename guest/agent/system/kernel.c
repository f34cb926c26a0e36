/* The kernel's filesystems and its modules. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/system/system.h"
#include "agent/workload.h"
#include "base/alloc.h"
#include "base/fd.h"

enum {
    LARGEST_MODULE_LIST = 64 * KIB
};

int system_mount(const char *type, const char *source, const char *target, unsigned long flags,
                 const char *options, struct error *err)
{
    if ((mkdir(target, 0755) < 0 && errno != EEXIST) ||
        mount(source, target, type, flags, options) < 0)
        return error_errno(err, "mounting %s on %s", source, target);
    return 0;
}

int system_open(const char *path, int flags, int *fd, struct error *err)
{
    *fd = open(path, flags | O_CLOEXEC);
    return *fd < 0 ? error_errno(err, "opening %s", path) : 0;
}

int system_mount_kernel_filesystems(struct error *err)
{
    if (system_mount("devtmpfs", "dev", "/dev", 0, NULL, err) < 0 ||
        system_mount("proc", "proc", "/proc", 0, NULL, err) < 0 ||
        system_mount("sysfs", "sys", "/sys", 0, NULL, err) < 0 ||
        system_mount("cgroup2", "cgroup", "/cgroup", 0, NULL, err) < 0)
        return -1;
    return system_open("/dev/null", O_RDWR, &workload.null_fd, err);
}

static int load_module(const char *name, struct error *err)
{
    AUTO_FREE char *path = alloc_printf("/modules/%s", name);
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST))
        return error_errno(err, "loading %s", path);
    unlink(path); /* it would stay in the RAM of every guest */
    return 0;
}

int system_load_modules(struct error *err)
{
    AUTO_BUFFER struct buffer order = {0};

    if (file_read(AT_FDCWD, "/modules/order", LARGEST_MODULE_LIST, &order, err) < 0)
        return -1;
    for (char *rest = buffer_string(&order); rest;) {
        const char *name = strsep(&rest, "\n");

        if (*name && load_module(name, err) < 0)
            return -1;
    }
    return 0;
}
