/* The kernel's filesystems and its modules. */
#include <errno.h>
#include <fcntl.h>
#include <linux/module.h>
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

/* Those for loading on demand are compressed. If one of them is gone, it was loaded before. */
static int load_module(const char *name, struct error *err)
{
    AUTO_FREE char *path = alloc_printf("/modules/%s", name);
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
    int flags = strstr(name, ".ko.") ? MODULE_INIT_COMPRESSED_FILE : 0;

    if (fd < 0 && errno == ENOENT && flags)
        return 0;
    if (fd < 0 || (syscall(SYS_finit_module, fd, "", flags) < 0 && errno != EEXIST))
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
    return file_write(AT_FDCWD, "/proc/sys/kernel/modprobe", bytes_of_string("/init"), 0, err);
}

/*
 * Each line of the table is an alias and the files to load for it, in order. One of those that it
 * depends on may not suit this CPU, so only the last one counts.
 */
int system_load_module_for(const char *alias, struct error *err)
{
    AUTO_BUFFER struct buffer table = {0};
    int result = error_set(err, ERROR_NOT_FOUND, "there is no module for %s", alias);

    if (file_read(AT_FDCWD, "/modules/on-demand", LARGEST_MODULE_LIST, &table, err) < 0)
        return -1;
    for (char *rest = buffer_string(&table); rest;) {
        char *line = strsep(&rest, "\n");

        if (strcmp(strsep(&line, " "), alias) != 0)
            continue;
        while (line)
            result = load_module(strsep(&line, " "), err);
    }
    return result;
}
