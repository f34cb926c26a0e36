#include "jail/enter.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/capability.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "jail/filter.h"

/* glibc opens files when it first formats a time, and when it adds or trims a malloc arena. */
static void settle_libc(void)
{
    tzset();
    mallopt(M_ARENA_MAX, 1);
}

/* If the host runs out of memory, a prisoner should die before the daemon or anything else does. */
static void volunteer_for_the_oom_killer(void)
{
    struct error ignored;

    file_write(AT_FDCWD, "/proc/self/oom_score_adj", bytes_of_string("800"), 0, &ignored);
}

/* Any folder will do as the mount point, and /proc is one that Hutch needs anyway. */
static int empty_root(struct error *err)
{
    const unsigned long flags = MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC;

    if (mount("jail", "/proc", "tmpfs", flags, NULL) < 0 || chdir("/proc") < 0)
        return error_errno(err, "mounting an empty root");
    if (syscall(SYS_pivot_root, ".", ".") < 0)
        return error_errno(err, "changing to the empty root (the host's cannot be an initramfs)");
    if (umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return error_errno(err, "detaching the host's filesystems");
    return 0;
}

static int limit_resources(unsigned max_files, struct error *err)
{
    struct rlimit files, none = {0};

    if (getrlimit(RLIMIT_NOFILE, &files) < 0)
        return error_errno(err, "reading the limit on open files");
    files.rlim_cur = files.rlim_max = MIN(files.rlim_max, max_files);
    if (setrlimit(RLIMIT_NOFILE, &files) < 0 || setrlimit(RLIMIT_CORE, &none) < 0 ||
        setrlimit(RLIMIT_MEMLOCK, &none) < 0)
        return error_errno(err, "setting resource limits");
    return 0;
}

/* Emptying the bounding set takes CAP_SETPCAP. Without it, no_new_privs has the same effect. */
static int drop_privileges(struct error *err)
{
    cap_t none = cap_init();
    bool dropped = none && (cap_set_mode(CAP_MODE_NOPRIV) == 0 || cap_set_proc(none) == 0);

    cap_free(none);
    if (!dropped || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_errno(err, "dropping privileges");
    return 0;
}

int jail_enter(const struct jail_policy *policy, struct error *err)
{
    bool has_namespaces = getpid() == 1;

    /* Before Linux 6.14, a program that is run from a descriptor is named after its number. */
    prctl(PR_SET_NAME, program_invocation_short_name);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    settle_libc();
    volunteer_for_the_oom_killer();
    if ((has_namespaces && empty_root(err) < 0) || limit_resources(policy->max_files, err) < 0 ||
        drop_privileges(err) < 0 || jail_filter_install(policy, err) < 0)
        return error_wrap(err, "entering the jail");
    return 0;
}
