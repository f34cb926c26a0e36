/*
 * The workload's mount namespace. The threads that serve requests live in it, so starting a command
 * takes no setns() or chroot(). The agent's main thread stays in the initrd.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "agent/files/walk.h"
#include "agent/system/system.h"
#include "agent/workload.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"

#define RUNNERS_FOLDER "/run/hutch-runners"
#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)

/* What is added to an image that lacks it. */
static const struct {
    const char *path;
    mode_t mode;
} plumbing[] = {
    {"/dev", S_IFDIR | 0755},          {"/proc", S_IFDIR | 0555},
    {"/run", S_IFDIR | 0755},          {"/sys", S_IFDIR | 0555},
    {"/tmp", S_IFDIR | 01777},         {WORKLOAD_FOLDER, S_IFDIR | 01777},
    {"/etc", S_IFDIR | 0755},          {"/etc/hosts", S_IFREG | 0644},
    {"/etc/hostname", S_IFREG | 0644}, {"/etc/resolv.conf", S_IFREG | 0644},
};

static const struct {
    const char *type;
    const char *target;
    unsigned long flags;
    const char *options;
} filesystems[] = {
    {"proc", "/proc", INERT, NULL},
    {"sysfs", "/sys", INERT, NULL},
    {"cgroup2", "/sys/fs/cgroup", INERT, NULL},
    {"devtmpfs", "/dev", MS_NOSUID, NULL},
    {"devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
    {"tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, "mode=1777"},
    {"mqueue", "/dev/mqueue", INERT, NULL},
    {"tmpfs", "/run", MS_NOSUID | MS_NODEV, "mode=755,size=20%"},
};

static const char *const links[][2] = {
    {"/dev/fd", "/proc/self/fd"},
    {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"},
    {"/dev/stderr", "/proc/self/fd/2"},
};

/* From the agent's root into the workload's. */
static const struct {
    const char *source;
    const char *target;
    bool read_only;
} binds[] = {
    {"/identity/hosts", "/etc/hosts", false},
    {"/identity/hostname", "/etc/hostname", false},
    {"/identity/resolv.conf", "/etc/resolv.conf", false},
    {"/identity/boot_id", "/proc/sys/kernel/random/boot_id", true},
    {"/runners", RUNNERS_FOLDER, true},
};

/* As switch_root does. After a mere chroot(), commands could not make user namespaces. */
static int switch_root(struct error *err)
{
    if (chdir("/overlay") < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
        return error_errno(err, "switching to the workload's root");
    return system_open("/", O_DIRECTORY, &workload.root_fd, err);
}

/* Whatever is needed and cannot be made shows up when it is mounted on. */
void system_add_plumbing(int folder_fd, const char *path, mode_t mode)
{
    if ((S_ISDIR(mode) ? mkdirat(folder_fd, path, 0) : mknodat(folder_fd, path, mode, 0)) < 0)
        return;

    AUTO_FD int fd = openat(folder_fd, path, O_RDONLY | O_CLOEXEC);
    fchmod(fd, mode & ALLPERMS);
    fsetxattr(fd, WORKLOAD_PLUMBING_XATTR, "", 0, 0);
}

/* These two set only errno. */
static int copy_file(const struct walk_entry *entry)
{
    AUTO_FD int from = openat(entry->folder_fd, entry->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    AUTO_FD int to = from < 0 ? -1 : open(entry->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0);
    ssize_t count = -1;

    while (to >= 0 && (count = sendfile(to, from, NULL, MIB)) > 0)
        continue;
    return (int)count;
}

static int make_like(const struct walk_entry *entry)
{
    mode_t type = entry->status.st_mode & S_IFMT;
    char target[PATH_MAX] = "";

    if (type == S_IFDIR)
        return mkdir(entry->path, 0);
    if (type == S_IFREG)
        return copy_file(entry);
    if (type != S_IFLNK)
        return mknod(entry->path, type, entry->status.st_rdev);
    if (readlinkat(entry->folder_fd, entry->name, target, sizeof(target) - 1) < 0)
        return -1;
    return symlink(target, entry->path);
}

/* One that fails, as a file does that is too large for /run, does not keep the others out. */
static int copy_entry(struct walk *walk, const struct walk_entry *entry, struct error *err)
{
    const struct stat *status = &entry->status;

    (void)walk;
    (void)err;
    if (make_like(entry) < 0 || lchown(entry->path, status->st_uid, status->st_gid) < 0 ||
        (!S_ISLNK(status->st_mode) && chmod(entry->path, status->st_mode & ALLPERMS) < 0)) {
        log_warning("cannot provide %s: %s", entry->path, strerror(errno));
        unlink(entry->path);
    }
    return 0;
}

static int mount_filesystems(struct error *err)
{
    struct walk walk = {.visit = copy_entry};

    for (size_t i = 0; i < ARRAY_SIZE(filesystems); i++)
        if (system_mount(filesystems[i].type, filesystems[i].type, filesystems[i].target,
                         filesystems[i].flags, filesystems[i].options, err) < 0)
            return -1;
    for (size_t i = 0; i < ARRAY_SIZE(links); i++)
        if (symlink(links[i][1], links[i][0]) < 0)
            return error_errno(err, "making %s", links[i][0]);

    /* Servers expect what their image has under /run. */
    if (walk_folder(&walk, workload.overlay_fd, "run", "/run", err) < 0)
        log_warning("%s", err->message);
    if (folder_make(RUNNERS_FOLDER, 0755, err) < 0)
        return -1;
    workload.runners = RUNNERS_FOLDER;
    return system_open("/dev/pts", O_DIRECTORY, &workload.terminals_fd, err);
}

static int detach_bind(size_t index, struct error *err)
{
    struct mount_attr attributes = {.attr_set = binds[index].read_only ? MOUNT_ATTR_RDONLY : 0};
    AUTO_FD int fd = open_tree(AT_FDCWD, binds[index].source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

    if (fd < 0 || mount_setattr(fd, "", AT_EMPTY_PATH, &attributes, sizeof(attributes)) < 0)
        return error_errno(err, "binding %s", binds[index].source);
    return fd_take(&fd);
}

int system_enter_workload(struct error *err)
{
    int detached[ARRAY_SIZE(binds)];

    if (system_enter_cgroup_namespace(err) < 0)
        return -1;
    if (unshare(CLONE_NEWNS) < 0)
        return error_errno(err, "making a mount namespace");
    for (size_t i = 0; i < ARRAY_SIZE(binds); i++)
        if ((detached[i] = detach_bind(i, err)) < 0)
            return -1;
    system_mount_container_storage();
    if (switch_root(err) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_SIZE(plumbing); i++)
        system_add_plumbing(AT_FDCWD, plumbing[i].path, plumbing[i].mode);
    if (mount_filesystems(err) < 0)
        return -1;

    /* An odd image, in which /etc/hosts is a folder, say, still boots. */
    for (size_t i = 0; i < ARRAY_SIZE(binds); i++) {
        if (move_mount(detached[i], "", AT_FDCWD, binds[i].target, MOVE_MOUNT_F_EMPTY_PATH) < 0)
            log_warning("cannot provide %s: %s", binds[i].target, strerror(errno));
        fd_close(&detached[i]);
    }
    return 0;
}
