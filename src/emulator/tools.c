#include "emulator/tools.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"

/* An ordinary user's PATH often lacks sbin. */
#define SYSTEM_FOLDERS "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"

static const struct {
    const char *name;
    const char *package;
} tools[] = {
    [TOOL_QEMU] = {"qemu-system-x86_64", "qemu-system-x86"},
    [TOOL_MKE2FS] = {"mke2fs", "e2fsprogs"},
    [TOOL_BUSYBOX] = {"busybox", "busybox-static"},
};

char *tool_find(enum tool tool, struct error *err)
{
    const char *chosen = getenv("PATH");
    AUTO_FREE char *folders = alloc_printf("%s:" SYSTEM_FOLDERS, chosen ? chosen : "");
    char *rest = folders;

    for (const char *folder; (folder = strsep(&rest, ":"));) {
        AUTO_FREE char *path = alloc_printf("%s/%s", folder, tools[tool].name);

        if (folder[0] == '/' && access(path, X_OK) == 0)
            return TAKE(path);
    }
    error_set(err, ERROR_NOT_FOUND,
              "emulation needs %s; install it, as with \"sudo apt-get install %s\"",
              tools[tool].name, tools[tool].package);
    return NULL;
}

pid_t tool_start(const struct tool_launch *launch, struct error *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    pid_t pid;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, launch->folder);
    posix_spawn_file_actions_adddup2(&actions, launch->output_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, launch->output_fd, STDERR_FILENO);
    if (launch->extra_fd >= 0)
        posix_spawn_file_actions_adddup2(&actions, launch->extra_fd, TOOL_EXTRA_FD);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&actions, TOOL_EXTRA_FD + (launch->extra_fd >= 0));

    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

    int failure = posix_spawn(&pid, launch->argv[0], &actions, &attributes,
                              (char *const *)launch->argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    errno = failure;
    return failure ? error_errno(err, "starting %s", launch->argv[0]) : pid;
}

int tool_run(const char *const *argv, struct buffer *output, struct error *err)
{
    int ends[2];
    int status = 0;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "making a pipe");

    pid_t pid = tool_start(&(struct tool_launch){argv, "/", ends[1], -1}, err);
    fd_close(&ends[1]);
    int result = pid < 0 ? -1 : fd_read_to_end(ends[0], MIB, output, err);
    fd_close(&ends[0]);
    if (pid > 0)
        TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    if (result == 0 && status != 0)
        return error_set(err, ERROR_INTERNAL, "%s failed: %s", argv[0], buffer_string(output));
    return result;
}
