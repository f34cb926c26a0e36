#include "jail/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"

enum {
    CHILD_STACK_SIZE = 64 * KIB,
    STANDARD_FDS = 3,
    EXIT_NOT_STARTED = 127,
    NAMESPACES =
        CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS,
};

/*
 * Until its exec the child shares the caller's memory, as after vfork(), so it makes only system
 * calls, and reports a failure here.
 */
struct child {
    const struct jail_request *request;
    int *fds; /* fds[n] becomes descriptor n; the last one is the program */
    int fd_count;
    int cgroup;  /* a folder, or -1 */
    bool joins;  /* it was not born in that cgroup, and must move there */
    int failure; /* an errno */
    bool namespaces_failed;
    bool cgroup_failed;
};

/*
 * No user is mapped into the new namespace, so the program is nobody there, cannot nest another
 * namespace, and would lose all capabilities at its exec. It needs these two for jail_enter().
 */
static int keep_capabilities(void)
{
    static const int needed[] = {CAP_SYS_ADMIN, CAP_SETPCAP};
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    for (size_t i = 0; i < ARRAY_SIZE(needed); i++)
        sets[0].permitted |= CAP_TO_MASK(needed[i]);
    sets[0].effective = sets[0].inheritable = sets[0].permitted;
    if (syscall(SYS_capset, &header, sets) < 0) /* libcap would allocate */
        return -1;
    for (size_t i = 0; i < ARRAY_SIZE(needed); i++)
        if (prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, needed[i], 0, 0) < 0)
            return -1;
    return 0;
}

/* AppArmor may grant a user namespace and then deny its use. The first mount() shows that. */
static int prepare_namespaces(void)
{
    return mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ? -1 : keep_capabilities();
}

static int arrange_descriptors(int *fds, int count)
{
    for (int n = 0; n < count; n++)
        if (fds[n] < count && (fds[n] = fcntl(fds[n], F_DUPFD, count)) < 0)
            return -1;
    for (int n = 0; n < count; n++)
        if (dup3(fds[n], n, n == count - 1 ? O_CLOEXEC : 0) < 0)
            return -1;
    return close_range((unsigned)count, ~0U, 0);
}

static void reset_signals(void)
{
    sigset_t none;

    for (int number = 1; number < SIGRTMIN; number++)
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static int join_cgroup(int cgroup)
{
    int processes = openat(cgroup, "cgroup.procs", O_WRONLY | O_CLOEXEC);

    return processes < 0 || write(processes, "0", 1) < 0 ? -1 : 0;
}

static int child_main(void *argument)
{
    struct child *child = argument;
    char *const environment[] = {NULL};

    if (child->joins && join_cgroup(child->cgroup) < 0) {
        child->cgroup_failed = true;
    } else if (child->request->namespaces && prepare_namespaces() < 0) {
        child->namespaces_failed = true;
    } else if (setsid() >= 0 && arrange_descriptors(child->fds, child->fd_count) == 0) {
        reset_signals();
        syscall(SYS_execveat, child->fd_count - 1, "", child->request->argv, environment,
                AT_EMPTY_PATH);
    }
    child->failure = errno;
    return EXIT_NOT_STARTED;
}

/*
 * glibc has no wrapper for clone3(), and syscall() cannot return on a new stack. The result is a
 * pid or a negated errno.
 */
static long clone3_calling(struct clone_args *arguments, int (*function)(void *), void *argument)
{
    register int (*callee)(void *) __asm__("r8") = function;
    long result = SYS_clone3;

    __asm__ volatile("syscall\n"
                     "test %%rax, %%rax\n"
                     "jnz 1f\n"
                     "xor %%ebp, %%ebp\n"
                     "mov %%rdx, %%rdi\n"
                     "call *%%r8\n"
                     "mov %%eax, %%edi\n"
                     "mov %[exit], %%eax\n"
                     "syscall\n"
                     "1:"
                     : "+a"(result)
                     : "D"(arguments), "S"(sizeof(*arguments)), "d"(argument),
                       "r"(callee), [exit] "i"(SYS_exit)
                     : "rcx", "r11", "memory", "cc");
    return result;
}

static bool is_shortage(int number)
{
    return number == EAGAIN || number == ENOMEM || number == EMFILE || number == ENFILE;
}

/*
 * Moving a process between cgroups waits for an RCU grace period, and being born in one does not.
 * But containers and systemd's RestrictNamespaces= hide clone3(), whose flags they cannot filter.
 * After other failures too, the slow way shows whether the cgroup or a namespace is at fault.
 */
static pid_t clone_child(struct child *child, char *stack, int flags, int *pidfd)
{
    if (child->cgroup >= 0) {
        struct clone_args arguments = {
            .flags = (unsigned)flags | CLONE_INTO_CGROUP,
            .pidfd = (uintptr_t)pidfd,
            .exit_signal = SIGCHLD,
            .stack = (uintptr_t)stack,
            .stack_size = CHILD_STACK_SIZE,
            .cgroup = (unsigned)child->cgroup,
        };
        long result = clone3_calling(&arguments, child_main, child);

        if (result >= 0)
            return (pid_t)result;
        errno = (int)-result;
        if (is_shortage(errno))
            return -1;
        child->joins = true;
    }
    return clone(child_main, stack + CHILD_STACK_SIZE, flags | SIGCHLD, child, pidfd);
}

/* Returns once the child has made its exec, or has failed. */
static pid_t start_child(struct child *child, int *pidfd)
{
    AUTO_FREE char *stack = alloc_resize(NULL, CHILD_STACK_SIZE, 1);
    int flags = CLONE_VM | CLONE_VFORK | CLONE_PIDFD;
    sigset_t all, before;

    if (child->request->namespaces)
        flags |= NAMESPACES;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = clone_child(child, stack, flags, pidfd);
    if (pid < 0) {
        child->failure = errno;
        child->namespaces_failed = (flags & NAMESPACES) && !is_shortage(errno);
    } else if (child->failure) {
        waitpid(pid, NULL, 0);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return child->failure ? -1 : pid;
}

static int explain_failure(const struct child *child, struct error *err)
{
    errno = child->failure;
    if (is_shortage(errno))
        return error_set(err, ERROR_CAPACITY, "the host has no room for another process: %s",
                         strerror(errno));
    if (child->cgroup_failed)
        return error_errno(err, "entering the cgroup %s", child->request->cgroup);
    if (!child->namespaces_failed)
        return error_errno(err, "starting %s", child->request->program);
    return error_set(err, ERROR_DENIED,
                     "this host does not give out the namespaces for a jail (%s); set the sysctl "
                     "kernel.apparmor_restrict_unprivileged_userns to 0 on Ubuntu, or raise "
                     "user.max_user_namespaces, or let this container make user namespaces, or "
                     "choose the seccomp-only jail in the config",
                     strerror(errno));
}

int jail_spawn(const struct jail_request *request, pid_t *pid, struct error *err)
{
    /* Opened here, since root loses its way through other users' folders in the namespace. */
    AUTO_FD int program = open(request->program, O_PATH | O_CLOEXEC);
    if (program < 0)
        return error_errno(err, "opening %s", request->program);

    AUTO_FD int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0)
        return error_errno(err, "opening /dev/null");

    AUTO_FD int cgroup = -1;
    if (request->cgroup && (cgroup = open(request->cgroup, O_PATH | O_CLOEXEC)) < 0)
        return error_errno(err, "opening the cgroup %s", request->cgroup);

    int count = STANDARD_FDS + (int)request->fd_count + 1;
    AUTO_FREE int *fds = alloc_array((size_t)count, sizeof(*fds));
    struct child child = {.request = request, .fds = fds, .fd_count = count, .cgroup = cgroup};
    AUTO_FD int pidfd = -1;

    fds[STDIN_FILENO] = fds[STDOUT_FILENO] = null;
    fds[STDERR_FILENO] = request->stderr_fd < 0 ? null : request->stderr_fd;
    for (size_t i = 0; i < request->fd_count; i++)
        fds[STANDARD_FDS + i] = request->fds[i];
    fds[count - 1] = program;

    *pid = start_child(&child, &pidfd);
    return *pid < 0 ? explain_failure(&child, err) : fd_take(&pidfd);
}
