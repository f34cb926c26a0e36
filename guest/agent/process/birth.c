#include "agent/process/birth.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <termios.h>
#include <unistd.h>

#include "agent/files/place.h"
#include "agent/workload.h"
#include "base/fd.h"

/*
 * Code that runs in the child. It makes raw system calls only: glibc's setuid() would signal the
 * agent's threads, and a sanitizer would take the child's doings for the agent's.
 */
#define IN_CHILD __attribute__((no_sanitize("address", "thread", "undefined")))

enum {
    CONTROL_FD = 3,
    TTY_GROUP = 5,
};

struct child {
    const struct birth *birth;
    const struct launch *launch;
};

static int open_cwd(const char *cwd, struct error *err)
{
    int fd = place_open(workload.root_fd, cwd, O_PATH | O_DIRECTORY);

    /* Commands start here unless told otherwise, so removing it must not be the end of them. */
    if (fd < 0 && errno == ENOENT && strcmp(cwd, WORKLOAD_FOLDER) == 0)
        return place_make_folders(workload.root_fd, cwd, NULL, err);
    if (fd < 0) {
        place_error(err, "cannot start in", cwd);
        err->code = ERROR_INVALID;
    }
    return fd;
}

static int open_terminal(struct birth *birth, const struct winsize *size, struct error *err)
{
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    int master = birth->ours[1] = openat(workload.terminals_fd, "ptmx", flags | O_NONBLOCK);
    struct termios settings;
    int locked = 0;

    if (master < 0 || ioctl(master, TIOCSPTLCK, &locked) < 0 ||
        ioctl(master, TIOCSWINSZ, size) < 0 || tcgetattr(master, &settings) < 0 ||
        (birth->theirs[0] = ioctl(master, TIOCGPTPEER, flags)) < 0 ||
        (birth->ours[0] = fcntl(master, F_DUPFD_CLOEXEC, 0)) < 0)
        return error_errno(err, "opening a terminal");
    settings.c_iflag |= IUTF8;
    return tcsetattr(master, TCSANOW, &settings) < 0 ? error_errno(err, "setting a terminal") : 0;
}

static int open_pipes(struct birth *birth, bool has_stdin, struct error *err)
{
    for (int stream = has_stdin ? STDIN_FILENO : STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        int ends[2];

        if (pipe2(ends, O_CLOEXEC) < 0)
            return error_errno(err, "making a pipe");
        birth->theirs[stream] = ends[stream != STDIN_FILENO];
        birth->ours[stream] = ends[stream == STDIN_FILENO];
        if (fcntl(birth->ours[stream], F_SETFL, O_NONBLOCK) < 0)
            return error_errno(err, "setting up a pipe");
    }
    return 0;
}

int birth_prepare(struct birth *birth, const struct launch *launch, struct error *err)
{
    bool terminal = launch->terminal.ws_row > 0;

    if ((birth->cwd_fd = open_cwd(launch->cwd, err)) < 0)
        return -1;
    if (terminal ? open_terminal(birth, &launch->terminal, err) < 0
                 : open_pipes(birth, launch->open_stdin || launch->input.size > 0, err) < 0)
        return -1;

    /* Only their owner can open them again, as /dev/stdout. */
    for (size_t i = 0; i < ARRAY_SIZE(birth->theirs) && launch->account.uid != 0; i++)
        if (birth->theirs[i] >= 0 &&
            fchown(birth->theirs[i], launch->account.uid, terminal ? TTY_GROUP : (gid_t)-1) < 0)
            return error_errno(err, "giving a stream to user %u", launch->account.uid);
    return 0;
}

IN_CHILD __attribute__((noreturn)) static void give_up(const char *subject, const char *reason,
                                                       int exit_code)
{
    const char *texts[] = {"hutch: ", subject, ": ", reason, "\n"};
    struct iovec parts[ARRAY_SIZE(texts)];

    /* A message larger than the pipe would wait for a reader that waits for this thread. */
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        parts[i] = (struct iovec){(void *)texts[i], strnlen(texts[i], KIB)};
    syscall(SYS_writev, STDERR_FILENO, parts, ARRAY_SIZE(parts));
    for (;;)
        syscall(SYS_exit, exit_code);
}

IN_CHILD static void must(long result, const char *step)
{
    if (result < 0)
        give_up(step, strerrordesc_np(errno), BIRTH_CANNOT_RUN);
}

IN_CHILD static void take_descriptors(const struct birth *birth, const struct launch *launch)
{
    bool terminal = launch->terminal.ws_row > 0;

    for (int stream = STDERR_FILENO; stream >= STDIN_FILENO; stream--) {
        int fd = birth->theirs[terminal ? STDIN_FILENO : stream];

        must(syscall(SYS_dup2, fd < 0 ? workload.null_fd : fd, stream), "dup2");
    }
    must(syscall(SYS_fchdir, birth->cwd_fd), launch->cwd);
    if (launch->control_fd >= 0)
        must(syscall(SYS_dup2, launch->control_fd, CONTROL_FD), "dup2");
    must(syscall(SYS_setsid), "setsid");
    if (terminal)
        must(syscall(SYS_ioctl, STDIN_FILENO, TIOCSCTTY, 0), "taking the terminal");
}

IN_CHILD static void take_account(const struct account *account)
{
    if (account->uid == 0 && account->gid == 0 && account->group_count == 1)
        return;
    must(syscall(SYS_setgroups, account->group_count, account->groups), "setgroups");
    must(syscall(SYS_setgid, account->gid), "setgid");
    must(syscall(SYS_setuid, account->uid), "setuid");
}

IN_CHILD __attribute__((noreturn)) static void run_program(const struct launch *launch)
{
    char **arguments = launch->arguments.items;
    char *shell_arguments[] = {NULL, arguments[1], launch->shell ? arguments[2] : NULL, NULL};
    int failure = ENOENT;

    for (char **program = launch->programs.items; *program; program++) {
        char *name = *program;

        for (char *letter = name; *letter; letter++)
            if (*letter == '/')
                name = letter + 1;
        shell_arguments[0] = name;
        syscall(SYS_execve, *program, launch->shell ? shell_arguments : arguments,
                launch->environment.items);
        if (errno != ENOENT && errno != ENOTDIR)
            failure = errno;
        if (failure != ENOENT && failure != EACCES)
            break;
    }
    if (failure != ENOENT)
        give_up(arguments[0], strerrordesc_np(failure), BIRTH_CANNOT_RUN);
    give_up(arguments[0],
            launch->shell ? "this sandbox has no shell; give the program and its arguments as argv"
                          : "command not found",
            BIRTH_NOT_FOUND);
}

IN_CHILD __attribute__((noreturn)) static void be_child(const struct child *child)
{
    const uint64_t no_signals = 0;

    take_descriptors(child->birth, child->launch);
    take_account(&child->launch->account);
    must(syscall(SYS_rt_sigprocmask, SIG_SETMASK, &no_signals, NULL, sizeof(no_signals)),
         "unblocking signals");
    run_program(child->launch);
}

/*
 * glibc has no clone3(), and a child that shares the stack must never return from the function
 * that made it. So it steps past the red zone and calls be_child() from here. Returns -errno.
 */
static long clone_child(long number, uint64_t first, uint64_t second, const void *third,
                        const struct child *child)
{
    __asm__ volatile("syscall\n"
                     "test %%rax, %%rax\n"
                     "jnz 1f\n"
                     "sub $128, %%rsp\n"
                     "and $-16, %%rsp\n"
                     "mov %[child], %%rdi\n"
                     "call *%[function]\n"
                     "1:"
                     : "+&a"(number)
                     : "D"(first), "S"(second),
                       "d"(third), [child] "b"(child), [function] "r"(be_child)
                     : "rcx", "r11", "cc", "memory");
    return number;
}

int birth_give(const struct birth *birth, const struct launch *launch, int cgroup_fd, pid_t *pid,
               struct error *err)
{
    const uint64_t flags = CLONE_VM | CLONE_VFORK | CLONE_PARENT_SETTID;
    const struct child child = {birth, launch};
    const struct clone_args arguments = {
        .flags = flags | CLONE_INTO_CGROUP,
        .parent_tid = (uintptr_t)pid,
        .exit_signal = SIGCHLD,
        .cgroup = (uint64_t)cgroup_fd,
    };
    long result = cgroup_fd < 0 ? clone_child(SYS_clone, flags | SIGCHLD, 0, pid, &child)
                                : clone_child(SYS_clone3, (uintptr_t)&arguments, sizeof(arguments),
                                              NULL, &child);

    if (result == -EAGAIN)
        return error_set(err, ERROR_CAPACITY, "the sandbox has too many processes; kill some");
    if (result < 0) {
        errno = (int)-result;
        return error_errno(err, "starting a process");
    }
    return 0;
}

void birth_close(struct birth *birth)
{
    fd_close(&birth->cwd_fd);
    for (size_t i = 0; i < ARRAY_SIZE(birth->ours); i++) {
        fd_close(&birth->theirs[i]);
        fd_close(&birth->ours[i]);
    }
}
