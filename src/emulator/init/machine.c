#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "base/device.h"
#include "base/fd.h"
#include "base/log.h"
#include "emulator/init/inner.h"

#define STATE_DISK "/dev/vda"
#define NEW_ROOT "/disk"
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t) /* <linux/ext4.h> is too recent to rely on */

enum {
    DISK_BLOCK_SIZE = 4096,
    OPEN_FILES = 512 * 1024,
    RELAY_NICENESS = -10, /* guests keep the one CPU busy, and every request passes through here */
    LINK_TIMEOUT_MS = 60000,
    LINK_RETRY_MS = 5,
    LARGEST_SLEW_NS = 5 * NS_PER_MS,
    NS_PER_US = 1000,
};

static int mount_at(const char *source, const char *target, const char *type, unsigned long flags,
                    const char *options, struct error *err)
{
    if (folder_make(target, 0755, err) < 0)
        return -1;
    if (mount(source, target, type, flags, options) < 0)
        return error_errno(err, "mounting %s on %s", source, target);
    return 0;
}

static int load_modules(struct error *err)
{
    AUTO(globfree) glob_t modules = {0};

    glob(INNER_MODULES "/*", 0, NULL, &modules);
    for (size_t i = 0; i < modules.gl_pathc; i++) {
        AUTO_FD int fd = open(modules.gl_pathv[i], O_RDONLY | O_CLOEXEC);

        if (syscall(SYS_finit_module, fd, "", 0) < 0)
            return error_errno(err, "loading %s", modules.gl_pathv[i]);
        unlink(modules.gl_pathv[i]);
    }
    return 0;
}

static void grow_filesystem(void)
{
    AUTO_FD int disk = open(STATE_DISK, O_RDONLY | O_CLOEXEC);
    AUTO_FD int root = open(NEW_ROOT, O_RDONLY | O_CLOEXEC);
    uint64_t blocks = (uint64_t)lseek(disk, 0, SEEK_END) / DISK_BLOCK_SIZE;

    if (ioctl(root, EXT4_IOC_RESIZE_FS, &blocks) < 0)
        log_warning("the filesystem cannot grow to the size of its disk: %m");
}

/* A jail cannot be built on the initial ramfs, nor under a plain chroot. */
static int switch_root(struct error *err)
{
    if (mount_at("dev", "/dev", "devtmpfs", MS_NOSUID, NULL, err) < 0 ||
        mount_at(STATE_DISK, NEW_ROOT, "ext4", MS_NOATIME | MS_NOSUID | MS_NODEV,
                 "discard,noinit_itable,errors=remount-ro", err) < 0)
        return -1;
    grow_filesystem();
    if (chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
        return error_errno(err, "making the disk the root");
    return 0;
}

static int mount_system(struct error *err)
{
    static const struct {
        const char *target, *type, *options;
    } mounts[] = {
        {"/dev", "devtmpfs", NULL},    {"/proc", "proc", NULL},
        {"/sys", "sysfs", NULL},       {"/sys/fs/cgroup", "cgroup2", "favordynmods"},
        {"/run", "tmpfs", "mode=755"}, {"/tmp", "tmpfs", "mode=1777"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(mounts); i++)
        if (mount_at(mounts[i].type, mounts[i].target, mounts[i].type, MS_NOSUID, mounts[i].options,
                     err) < 0)
            return -1;
    return 0;
}

int inner_boot(struct error *err)
{
    if (load_modules(err) < 0 || switch_root(err) < 0 || mount_system(err) < 0)
        return -1;
    if (chmod("/dev/kvm", 0666) < 0)
        return error_errno(err, "opening /dev/kvm to all");
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES, OPEN_FILES}) < 0 ||
        setpriority(PRIO_PROCESS, 0, RELAY_NICENESS) < 0)
        return error_errno(err, "raising the init's limits");
    return 0;
}

/* QEMU announces the port some time after its driver has started. */
int inner_open_link(struct error *err)
{
    for (int64_t deadline = clock_deadline(LINK_TIMEOUT_MS); clock_now_ms() < deadline;) {
        AUTO(globfree) glob_t ports = {0};

        if (glob("/dev/vport*", 0, NULL, &ports) == 0)
            return device_open(ports.gl_pathv[0], O_RDWR | O_NONBLOCK, deadline, err);
        wait_ms(LINK_RETRY_MS);
    }
    return error_set(err, ERROR_TIMEOUT, "the serial port to the outer daemon did not appear");
}

void inner_shift_clock(int64_t shift_ns)
{
    const int64_t ns_per_s = NS_PER_MS * MS_PER_S;
    const int64_t now_ns = clock_wall_ns() + shift_ns;

    if (shift_ns > -LARGEST_SLEW_NS && shift_ns < LARGEST_SLEW_NS)
        adjtime(&(struct timeval){.tv_usec = shift_ns / NS_PER_US}, NULL);
    else
        clock_settime(CLOCK_REALTIME, &(struct timespec){now_ns / ns_per_s, now_ns % ns_per_s});
}

_Noreturn void inner_power_off(void)
{
    kill(-1, SIGKILL);
    while (wait(NULL) > 0)
        continue;
    sync();
    mount(NULL, "/", NULL, MS_REMOUNT | MS_RDONLY, NULL);
    tcdrain(STDERR_FILENO);
    reboot(RB_POWER_OFF);
    _exit(1);
}
