/* This program is its own prisoner: with an argument, it enters a jail and does what that names. */
#include "testing.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "jail/enter.h"
#include "jail/spawn.h"

enum {
    CHANNEL_FD = 3,
    SECOND_FD,
    MAX_FILES = 32,
};

static const struct jail_rule RULES[] = {
    JAIL_ALLOW_IF(ioctl, 1, FIONREAD),
    JAIL_REFUSE(getcwd, EACCES),
    /* For the sanitizers. */
    JAIL_ALLOW(sigaltstack),
    JAIL_ALLOW(sched_getaffinity),
    JAIL_ALLOW(madvise),
};

static void *do_nothing(void *argument)
{
    return argument;
}

static bool does_what_it_may(void)
{
    pthread_t thread;
    int waiting;

    return pthread_create(&thread, NULL, do_nothing, NULL) == 0 &&
           pthread_join(thread, NULL) == 0 && ioctl(CHANNEL_FD, FIONREAD, &waiting) == 0 &&
           syscall(SYS_getcwd, NULL, 0) < 0 && errno == EACCES;
}

static const struct forbidden_call {
    const char *name;
    long number;
    long arguments[4];
} FORBIDDEN[] = {
    {"openat", SYS_openat, {AT_FDCWD}},
    {"socket", SYS_socket, {AF_UNIX, SOCK_STREAM}},
    {"connect", SYS_connect, {-1}},
    {"execve", SYS_execve, {0}},
    {"fork", SYS_clone, {SIGCHLD}},
    {"unshare", SYS_unshare, {0}},
    {"another ioctl", SYS_ioctl, {CHANNEL_FD, FIONCLEX}},
    {"executable memory", SYS_mmap, {0, 4096, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS}},
    {"a signal to another process", SYS_tgkill, {-1, -1, 0}},
    {"a new handler for SIGSYS", SYS_rt_sigaction, {SIGSYS}},
};

static int prisoner_main(const char *task)
{
    struct error err;
    char byte;

    if (jail_enter(&(struct jail_policy){RULES, ARRAY_SIZE(RULES), MAX_FILES, true}, &err) < 0) {
        fputs(err.message, stderr);
        return EXIT_FAILURE;
    }
    for (const struct forbidden_call *call = FORBIDDEN; call < FORBIDDEN + ARRAY_SIZE(FORBIDDEN);
         call++)
        if (strcmp(task, call->name) == 0)
            syscall(call->number, call->arguments[0], call->arguments[1], call->arguments[2],
                    call->arguments[3], -1L, 0L);
    if (strcmp(task, "wait") == 0)
        return write(CHANNEL_FD, "", 1) != 1 || read(CHANNEL_FD, &byte, 1) != 0;
    return !does_what_it_may();
}

struct prisoner {
    pid_t pid;
    int pidfd;
    int channel;
    int errors;
};

static struct prisoner start(const char *task, bool namespaces)
{
    struct prisoner prisoner = {.errors = memfd_create("errors", MFD_CLOEXEC)};
    AUTO_FD int inheritable = dup(STDOUT_FILENO);
    AUTO_FD int theirs = -1;
    struct error err;
    int pair[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
    prisoner.channel = pair[0];
    theirs = pair[1];

    const struct jail_request request = {
        .program = "/proc/self/exe",
        .argv = (const char *[]){"prisoner", task, NULL},
        .fds = (int[]){theirs, prisoner.errors},
        .fd_count = 2,
        .stderr_fd = prisoner.errors,
        .namespaces = namespaces,
    };
    prisoner.pidfd = jail_spawn(&request, &prisoner.pid, &err);
    if (prisoner.pidfd < 0 && err.code == ERROR_DENIED) {
        print_message("%s\n", err.message);
        skip();
    }
    assert_ok(prisoner.pidfd, &err);
    return prisoner;
}

/* Returns its exit status, or the negated signal that ended it. */
static int finish(struct prisoner *prisoner, const char *last_words)
{
    char errors[1024] = "";
    siginfo_t end;

    fd_close(&prisoner->channel);
    assert_int_equal(waitid(P_PIDFD, (id_t)prisoner->pidfd, &end, WEXITED), 0);
    assert_true(pread(prisoner->errors, errors, sizeof(errors) - 1, 0) >= 0);
    assert_string_equal(errors, last_words);
    fd_close(&prisoner->errors);
    fd_close(&prisoner->pidfd);
    return end.si_code == CLD_EXITED ? end.si_status : -end.si_status;
}

static struct prisoner start_waiting(bool namespaces)
{
    struct prisoner prisoner = start("wait", namespaces);
    char byte;

    if (read(prisoner.channel, &byte, 1) != 1)
        fail_msg("the prisoner ended with %d", finish(&prisoner, ""));
    return prisoner;
}

static char *read_proc(pid_t pid, const char *name)
{
    AUTO_FREE char *path = alloc_printf("/proc/%d/%s", pid, name);
    AUTO_BUFFER struct buffer content = {0};
    struct error err;

    assert_ok(file_read(AT_FDCWD, path, MIB, &content, &err), &err);
    return alloc_string(buffer_string(&content));
}

/* What the name stands for, or 0 if nothing. */
static ino_t inode_in_proc(pid_t pid, const char *folder, const char *name)
{
    AUTO_FREE char *path = alloc_printf("/proc/%d/%s/%s", pid, folder, name);
    struct stat status;

    return stat(path, &status) == 0 ? status.st_ino : 0;
}

static void a_prisoner_has_no_privileges_and_a_filter(void **namespaces)
{
    static const char *const lines[] = {
        "Name:\tprisoner\n",
        "CapInh:\t0000000000000000\n",
        "CapPrm:\t0000000000000000\n",
        "CapEff:\t0000000000000000\n",
        "CapAmb:\t0000000000000000\n",
        "NoNewPrivs:\t1\n",
        "Seccomp:\t2\n",
        "SigBlk:\t0000000000000000\n",
    };
    struct prisoner prisoner = start_waiting(*namespaces);
    AUTO_FREE char *status = read_proc(prisoner.pid, "status");
    AUTO_FREE char *limits = read_proc(prisoner.pid, "limits");

    for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
        if (!strstr(status, lines[i]))
            fail_msg("no line %s in %s", lines[i], status);
    assert_non_null(strstr(limits, "Max open files            32                   32 "));
    assert_non_null(strstr(limits, "Max core file size        0                    0 "));
    assert_int_equal(getsid(prisoner.pid), prisoner.pid);
    assert_int_equal(finish(&prisoner, ""), 0);
}

static void a_prisoner_has_its_own_namespaces_and_none_of_the_hosts_mounts(void **state)
{
    static const char *const kinds[] = {"user", "mnt", "pid", "net", "ipc", "uts"};
    struct prisoner prisoner = start_waiting(true);
    AUTO_FREE char *mounts = read_proc(prisoner.pid, "mountinfo");

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        assert_int_not_equal(inode_in_proc(prisoner.pid, "ns", kinds[i]), 0);
        assert_int_not_equal(inode_in_proc(prisoner.pid, "ns", kinds[i]),
                             inode_in_proc(getpid(), "ns", kinds[i]));
    }
    assert_non_null(strstr(mounts, " / / ro,nosuid,nodev,noexec"));
    assert_non_null(strstr(mounts, " - tmpfs jail "));
    assert_string_equal(strchr(mounts, '\n'), "\n");
    assert_int_equal(finish(&prisoner, ""), 0);
}

static void a_prisoner_inherits_only_the_descriptors_that_it_is_given(void **state)
{
    struct prisoner prisoner = start_waiting(true);

    (void)state;
    if (geteuid() != 0) {
        finish(&prisoner, "");
        print_message("only root may list the descriptors of a process that is not dumpable\n");
        skip();
    }
    for (int fd = 0; fd < MAX_FILES; fd++) {
        AUTO_FREE char *name = alloc_printf("%d", fd);

        assert_int_equal(inode_in_proc(prisoner.pid, "fd", name) != 0, fd <= SECOND_FD);
    }
    assert_int_equal(finish(&prisoner, ""), 0);
}

static void what_the_policy_allows_works(void **namespaces)
{
    struct prisoner prisoner = start("behave", *namespaces);

    assert_int_equal(finish(&prisoner, ""), 0);
}

static void a_forbidden_call_is_named_and_fatal(void **namespaces)
{
    for (size_t i = 0; i < ARRAY_SIZE(FORBIDDEN); i++) {
        struct prisoner prisoner = start(FORBIDDEN[i].name, *namespaces);
        AUTO_FREE char *report =
            alloc_printf("prisoner: the jail forbids system call %ld\n", FORBIDDEN[i].number);

        assert_int_equal(finish(&prisoner, report), -SIGSYS);
    }
}

static void a_program_that_cannot_run_is_reported_and_leaves_no_child(void **state)
{
    struct jail_request request = {"/dev/null", (const char *[]){"null", NULL}, .stderr_fd = -1};
    struct error err;
    pid_t pid;

    (void)state;
    assert_int_equal(jail_spawn(&request, &pid, &err), -1);
    assert_error(&err, ERROR_INTERNAL, "starting /dev/null: Permission denied");
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
}

/* A plain folder stands in for the cgroup, which clone3() refuses. The system tests have real ones.
 */
static void a_program_that_cannot_be_born_in_its_cgroup_moves_there_or_never_runs(void **state)
{
    const struct jail_request request = {"/bin/true", (const char *[]){"true", NULL},
                                         .stderr_fd = -1, .cgroup = test_folder()};
    AUTO_FREE char *processes = alloc_printf("%s/cgroup.procs", request.cgroup);
    AUTO_BUFFER struct buffer written = {0};
    struct error err;
    pid_t pid;

    (void)state;
    assert_int_equal(jail_spawn(&request, &pid, &err), -1);
    assert_error(&err, ERROR_INTERNAL, "entering the cgroup");

    assert_ok(file_write(AT_FDCWD, processes, (struct bytes){0}, 0600, &err), &err);
    AUTO_FD int pidfd = jail_spawn(&request, &pid, &err);
    assert_ok(pidfd, &err);
    assert_int_equal(waitpid(pid, NULL, 0), pid);
    assert_ok(file_read(AT_FDCWD, processes, KIB, &written, &err), &err);
    assert_string_equal(buffer_string(&written), "0");
}

#define IN_BOTH_JAILS(test)                                                                        \
    {#test "_with_namespaces", test, NULL, NULL, &argc}, cmocka_unit_test(test)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_program_that_cannot_run_is_reported_and_leaves_no_child),
        cmocka_unit_test(a_program_that_cannot_be_born_in_its_cgroup_moves_there_or_never_runs),
        IN_BOTH_JAILS(a_prisoner_has_no_privileges_and_a_filter),
        cmocka_unit_test(a_prisoner_has_its_own_namespaces_and_none_of_the_hosts_mounts),
        cmocka_unit_test(a_prisoner_inherits_only_the_descriptors_that_it_is_given),
        IN_BOTH_JAILS(what_the_policy_allows_works),
        IN_BOTH_JAILS(a_forbidden_call_is_named_and_fatal),
    };

    if (argc > 1)
        _exit(prisoner_main(argv[1])); /* the leak checker could not work in there */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
