/* Hosts that lack something, each played by a child in namespaces of its own. */
#include "testing.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "host/probe.h"

static bool write_setting(const char *path, const char *value)
{
    AUTO_FD int fd = open(path, O_WRONLY | O_CLOEXEC);

    return fd >= 0 && write(fd, value, strlen(value)) > 0;
}

static bool enter_host_with_empty_dev(void)
{
    AUTO_FREE char *user = alloc_printf("0 %u 1", geteuid());
    AUTO_FREE char *group = alloc_printf("0 %u 1", getegid());

    return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && write_setting("/proc/self/uid_map", user) &&
           write_setting("/proc/self/setgroups", "deny") &&
           write_setting("/proc/self/gid_map", group) &&
           mount("dev", "/dev", "tmpfs", 0, NULL) == 0;
}

static void assert_probe_says(int (*probe)(struct error *), enum error_code code, const char *text)
{
    struct error *err =
        mmap(NULL, sizeof(*err), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int status;
    pid_t child = fork();

    if (child == 0) {
        if (!enter_host_with_empty_dev())
            _exit(EXIT_FAILURE);
        probe(err);
        _exit(EXIT_SUCCESS);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    if (status == W_EXITCODE(EXIT_FAILURE, 0)) {
        print_message("this host gives out no user namespaces\n");
        skip();
    }
    assert_error(err, code, text);
}

static int probe_forbidden_kvm(struct error *err)
{
    close(creat("/dev/kvm", 0));
    cap_set_proc(cap_init());
    return probe_kvm(err);
}

static int probe_useless_kvm(struct error *err)
{
    close(creat("/dev/kvm", 0600));
    return probe_kvm(err);
}

/* Each user namespace has a limit of its own. */
static int probe_blocked_namespaces(struct error *err)
{
    if (!write_setting("/proc/sys/user/max_user_namespaces", "0"))
        _exit(EXIT_FAILURE);
    return probe_namespaces(err);
}

static void a_missing_kvm_is_named_with_its_remedy(void **state)
{
    (void)state;
    assert_probe_says(probe_kvm, ERROR_NOT_FOUND, "turn on virtualisation");
}

static void a_forbidden_kvm_comes_with_the_command_that_gives_access(void **state)
{
    (void)state;
    assert_probe_says(probe_forbidden_kvm, ERROR_DENIED, "sudo setfacl -m u:0:rw /dev/kvm");
}

static void a_kvm_that_opens_is_not_taken_to_work(void **state)
{
    (void)state;
    assert_probe_says(probe_useless_kvm, ERROR_INCOMPATIBLE, "opens but cannot run Linux");
}

static void blocked_namespaces_are_named_with_the_way_round_them(void **state)
{
    (void)state;
    assert_probe_says(probe_blocked_namespaces, ERROR_DENIED, "jail = seccomp-only");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_missing_kvm_is_named_with_its_remedy),
        cmocka_unit_test(a_forbidden_kvm_comes_with_the_command_that_gives_access),
        cmocka_unit_test(a_kvm_that_opens_is_not_taken_to_work),
        cmocka_unit_test(blocked_namespaces_are_named_with_the_way_round_them),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
