/*
 * What keeps the agent answering under a fork bomb or a memory hog, and the measure of their use.
 *
 * All commands are below one cgroup, which cannot take the last of the memory or of the tasks, and
 * which competes for the CPU as one. The agent stays outside it, and the kernel never picks init
 * for an OOM kill. So it needs no priority or protection that a command could inherit.
 */
#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#include "agent/process/scope.h"
#include "agent/system/system.h"
#include "agent/workload.h"
#include "base/alloc.h"
#include "base/fd.h"

#define CONTROLLERS "+cpu +memory +pids"

enum {
    /* The agent's part of the free memory, for logs, threads and the kernel's own needs. */
    RESERVE_FRACTION = 12,
    LARGEST_RESERVE = 64 * MIB,
    BUFFER_FRACTION = 8,
    /* The kernel's own limit is a task for each 128 KiB. */
    MEMORY_PER_TASK = 256 * KIB,
    MEMORY_PER_CONNECTION = 512 * KIB,
    /* No one command gets these, so that another can still start and deal with it. */
    SPARE_TASKS = 64,
    OPEN_FILES = 64 * 1024,
    MOST_OPEN_FILES = 1024 * 1024,
    NS_PER_US = 1000,
};

static struct {
    int memory_fd;
    int cpu_fd;
    int tasks_fd;
    int root_cgroup_fd;
} gauges;

static uint64_t memory_bytes(const char *key)
{
    return scope_read_counter(gauges.memory_fd, key) * KIB;
}

static int set(int cgroup_fd, const char *file, const char *value, struct error *err)
{
    return file_write(cgroup_fd, file, bytes_of_string(value), 0, err);
}

static int set_number(const char *file, uint64_t value, struct error *err)
{
    AUTO_FREE char *text = alloc_printf("%ju", (uintmax_t)value);

    return set(workload.cgroup_fd, file, text, err);
}

int system_limit_workload(struct error *err)
{
    const struct rlimit files = {OPEN_FILES, MOST_OPEN_FILES};

    if (system_open("/proc/meminfo", O_RDONLY, &gauges.memory_fd, err) < 0 ||
        system_open("/cgroup", O_DIRECTORY, &gauges.root_cgroup_fd, err) < 0 ||
        set(gauges.root_cgroup_fd, "cgroup.subtree_control", CONTROLLERS, err) < 0 ||
        folder_make("/cgroup/workload", 0755, err) < 0 ||
        system_open("/cgroup/workload", O_DIRECTORY, &workload.cgroup_fd, err) < 0 ||
        system_open("/cgroup/workload/cpu.stat", O_RDONLY, &gauges.cpu_fd, err) < 0 ||
        system_open("/cgroup/workload/pids.current", O_RDONLY, &gauges.tasks_fd, err) < 0)
        return -1;

    uint64_t available = memory_bytes("MemAvailable:");
    uint64_t reserve = MIN(available / RESERVE_FRACTION, LARGEST_RESERVE);
    uint64_t tasks = memory_bytes("MemTotal:") / MEMORY_PER_TASK;

    workload.buffer_limit = MIN(workload.buffer_limit, available / BUFFER_FRACTION);
    workload.connection_limit = (unsigned)(available / MEMORY_PER_CONNECTION);
    workload.task_limit = (unsigned)(tasks - SPARE_TASKS);
    if (set_number("memory.max", available - reserve, err) < 0 ||
        set_number("pids.max", tasks, err) < 0)
        return -1;
    return setrlimit(RLIMIT_NOFILE, &files) < 0 ? error_errno(err, "allowing more open files") : 0;
}

/*
 * Commands see the workload's cgroup as the root, so a container runtime's cgroups fall under its
 * limits too. A namespace is rooted where its maker is, which takes a short visit.
 */
int system_enter_cgroup_namespace(struct error *err)
{
    if (set(workload.cgroup_fd, "cgroup.procs", "0", err) < 0)
        return -1;
    if (unshare(CLONE_NEWCGROUP) < 0)
        return error_errno(err, "making a cgroup namespace");
    if (set(gauges.root_cgroup_fd, "cgroup.procs", "0", err) < 0)
        return -1;
    return set(workload.cgroup_fd, "cgroup.subtree_control", CONTROLLERS, err);
}

int serve_stats(struct exchange *exchange, struct error *err)
{
    struct buffer *answer = &exchange->answer;
    uint64_t memory = memory_bytes("MemTotal:");
    struct statfs disk;

    if (fstatfs(workload.upper_fd, &disk) < 0)
        return error_errno(err, "measuring the sandbox's disk");

    uint64_t used = (disk.f_blocks - disk.f_bfree) * (uint64_t)disk.f_bsize;
    wire_put_u64(answer, AGENT_FIELD_CPU_NS,
                 scope_read_counter(gauges.cpu_fd, "usage_usec ") * NS_PER_US);
    wire_put_u64(answer, AGENT_FIELD_PROCESS_COUNT, scope_read_counter(gauges.tasks_fd, ""));
    wire_put_u64(answer, AGENT_FIELD_MEMORY_TOTAL, memory);
    wire_put_u64(answer, AGENT_FIELD_MEMORY_USED, memory - memory_bytes("MemAvailable:"));
    wire_put_u64(answer, AGENT_FIELD_DISK_TOTAL, used + disk.f_bavail * (uint64_t)disk.f_bsize);
    wire_put_u64(answer, AGENT_FIELD_DISK_USED, used);
    return 0;
}
