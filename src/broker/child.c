#include "broker/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"

enum {
    STREAM_COUNT = 3
};

static int spawn(pid_t *pid, const char *const *argv, const char *const *environment,
                 const int fds[STREAM_COUNT], struct error *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, "/");
    for (int target = 0; target < STREAM_COUNT; target++)
        posix_spawn_file_actions_adddup2(&actions, fds[target], target);
    posix_spawn_file_actions_addclosefrom_np(&actions, STREAM_COUNT);

    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    int failure = posix_spawn(pid, argv[0], &actions, &attributes, (char *const *)argv,
                              (char *const *)environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    errno = failure;
    return failure ? error_errno(err, "starting %s", argv[0]) : 0;
}

/* Pipes rather than sockets, which a program could not open again as /dev/stdin. */
static int open_pipe(struct stream *ours, int *theirs, bool they_read, struct error *err)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "making a pipe");
    *ours = stream_from_fd(ends[they_read ? 1 : 0]);
    *theirs = ends[they_read ? 0 : 1];
    return fd_set_nonblocking(ours->fd, err);
}

static void close_streams(struct child *child)
{
    stream_close(&child->input);
    stream_close(&child->output);
    stream_close(&child->errors);
}

int child_start(struct child *child, const char *const *argv, const char *const *environment,
                struct error *err)
{
    AUTO_FD int input = -1;
    AUTO_FD int output = -1;
    AUTO_FD int errors = -1;
    pid_t pid;

    *child = (struct child){0, -1, STREAM_CLOSED, STREAM_CLOSED, STREAM_CLOSED};
    if (open_pipe(&child->input, &input, true, err) < 0 ||
        open_pipe(&child->output, &output, false, err) < 0 ||
        open_pipe(&child->errors, &errors, false, err) < 0 ||
        spawn(&pid, argv, environment, (int[]){input, output, errors}, err) < 0) {
        close_streams(child);
        return -1;
    }
    child->pid = pid;
    child->pidfd = pidfd_open(pid, 0);
    if (child->pidfd >= 0)
        return 0;
    error_errno(err, "watching %s", argv[0]);
    child_end(child);
    return -1;
}

/* It is not reaped until child_end(), so that its group's id cannot come to mean another. */
int child_wait(struct child *child, int64_t deadline, int *status, struct error *err)
{
    siginfo_t end;

    if (!wait_for_fd(child->pidfd, POLLIN, deadline))
        return error_set(err, ERROR_TIMEOUT, "it did not end in time");
    if (waitid(P_PID, (id_t)child->pid, &end, WEXITED | WNOWAIT) < 0)
        return error_errno(err, "waiting for it");
    *status = end.si_code == CLD_EXITED ? W_EXITCODE(end.si_status, 0) : end.si_status;
    return 0;
}

void child_end(struct child *child)
{
    if (child->pid == 0)
        return;
    kill(-child->pid, SIGKILL);
    close_streams(child);
    if (child->pidfd >= 0)
        wait_for_fd(child->pidfd, POLLIN, NO_DEADLINE);
    TEMP_FAILURE_RETRY(waitpid(child->pid, NULL, 0));
    fd_close(&child->pidfd);
    child->pid = 0;
}
