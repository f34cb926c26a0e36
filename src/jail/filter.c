#include "jail/filter.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    THREAD_FLAGS = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                   CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID,
    /* The kernel runs a new filter once for each system call, so a list is slow to install too. */
    AS_BINARY_TREE = 2,
};

static const struct jail_rule COMMON_RULES[] = {
    JAIL_ALLOW(read),
    JAIL_ALLOW(write),
    JAIL_ALLOW(writev),
    JAIL_ALLOW(close),
    JAIL_ALLOW(fstat),
    JAIL_ALLOW_IF(newfstatat, 3, AT_EMPTY_PATH), /* fstat() in glibc 2.33 to 2.38 */

    JAIL_ALLOW(brk),
    JAIL_ALLOW_WITHOUT(mmap, 2, PROT_EXEC),
    JAIL_ALLOW_WITHOUT(mprotect, 2, PROT_EXEC),
    JAIL_ALLOW(mremap),
    JAIL_ALLOW(munmap),
    JAIL_ALLOW_IF(madvise, 2, MADV_DONTNEED),
    JAIL_ALLOW(futex),
    JAIL_ALLOW(getrandom),
    JAIL_ALLOW(sysinfo), /* qsort() before glibc 2.37 */

    /* The vDSO makes these calls when the host's clock source is not the TSC. */
    JAIL_ALLOW(clock_gettime),
    JAIL_ALLOW(gettimeofday),
    JAIL_ALLOW(time),

    /* A wait is restarted after SIGSTOP, a debugger or the host's suspend. */
    JAIL_ALLOW(restart_syscall),
    JAIL_ALLOW(rt_sigreturn),

    /* abort(), with tgkill() below. */
    JAIL_ALLOW(rt_sigprocmask),
    JAIL_ALLOW_IF(rt_sigaction, 0, SIGABRT),
    JAIL_ALLOW(getpid),
    JAIL_ALLOW(gettid),
    JAIL_ALLOW(exit),
    JAIL_ALLOW(exit_group),
};

/* Numbers that are newer than the oldest headers that Hutch builds with, or private to glibc. */
enum {
    MADVISE_GUARD_INSTALL = 102,
    GLIBC_SIGSETXID = 33,
};

static const struct jail_rule THREAD_RULES[] = {
    JAIL_REFUSE(clone3, ENOSYS), /* a filter cannot see its flags; glibc falls back to clone() */
    JAIL_ALLOW_IF(clone, 0, THREAD_FLAGS),
    JAIL_ALLOW_IF(rt_sigaction, 0, GLIBC_SIGSETXID),
    JAIL_ALLOW_IF(madvise, 2, MADV_NOHUGEPAGE),
    JAIL_ALLOW_IF(madvise, 2, MADVISE_GUARD_INSTALL), /* stack guards since glibc 2.42 */
    JAIL_ALLOW(set_robust_list),
    JAIL_ALLOW(rseq),
    JAIL_ALLOW(sched_yield),
};

/* SIGSYS is blocked in its handler, so the kernel answers a second forbidden call by killing. */
static void report_violation(int number, siginfo_t *info, void *context)
{
    char line[96];
    int length = snprintf(line, sizeof(line), "%s: the jail forbids system call %d\n",
                          program_invocation_short_name, info->si_syscall);

    (void)context;
    syscall(SYS_write, STDERR_FILENO, line, MIN((size_t)length, sizeof(line) - 1));
    syscall(SYS_kill, 0, 0);
    _exit(128 + number);
}

/* As in libseccomp, the result is 0 or a negated errno. */
static int add_rules(scmp_filter_ctx filter, const struct jail_rule *rules, size_t count)
{
    int result = 0;

    for (const struct jail_rule *rule = rules; rule < rules + count && result == 0; rule++) {
        uint32_t action = rule->refusal ? SCMP_ACT_ERRNO((uint32_t)rule->refusal) : SCMP_ACT_ALLOW;
        struct scmp_arg_cmp check = {rule->argument, SCMP_CMP_MASKED_EQ, rule->mask, rule->value};

        result = seccomp_rule_add_exact_array(filter, action, rule->call, rule->mask != 0, &check);
    }
    return result;
}

static int load_filter(scmp_filter_ctx filter, const struct jail_policy *policy)
{
    const struct jail_rule signal_self = JAIL_ALLOW_IF(tgkill, 0, getpid());
    int result = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);

    if (result == 0)
        result = seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, AS_BINARY_TREE);
    if (result == 0)
        result = add_rules(filter, COMMON_RULES, ARRAY_SIZE(COMMON_RULES));
    if (result == 0)
        result = add_rules(filter, &signal_self, 1);
    if (result == 0 && policy->threads)
        result = add_rules(filter, THREAD_RULES, ARRAY_SIZE(THREAD_RULES));
    if (result == 0)
        result = add_rules(filter, policy->rules, policy->rule_count);
    return result == 0 ? seccomp_load(filter) : result;
}

int jail_filter_install(const struct jail_policy *policy, struct error *err)
{
    const struct sigaction action = {.sa_sigaction = report_violation, .sa_flags = SA_SIGINFO};
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_TRAP);

    if (!filter)
        return error_set(err, ERROR_INTERNAL, "this kernel has no seccomp filters");
    sigaction(SIGSYS, &action, NULL);
    int result = load_filter(filter, policy);
    seccomp_release(filter);
    errno = -result;
    return result < 0 ? error_errno(err, "installing the seccomp filter") : 0;
}
