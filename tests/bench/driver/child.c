#include "child.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/wait.h"

enum {
    SIGNALLED = 128
};

int child_start(const char *const *argv, int output_fd, struct error *err)
{
    AUTO(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
    pid_t pid;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDERR_FILENO);
    errno = posix_spawn(&pid, argv[0], &actions, NULL, (char *const *)argv, environ);

    int pidfd = errno == 0 ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
    return pidfd < 0 ? error_errno(err, "starting %s", argv[0]) : pidfd;
}

int child_finish(int *pidfd, int64_t deadline)
{
    siginfo_t info = {0};

    if (!wait_for_fd(*pidfd, POLLIN, deadline)) {
        syscall(SYS_pidfd_send_signal, *pidfd, SIGKILL, NULL, 0);
        wait_for_fd(*pidfd, POLLIN, NO_DEADLINE);
    }
    waitid(P_PIDFD, (id_t)*pidfd, &info, WEXITED);
    fd_close(pidfd);
    return info.si_code == CLD_EXITED ? info.si_status : SIGNALLED + info.si_status;
}
