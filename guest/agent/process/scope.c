#include "agent/process/scope.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/workload.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"

enum {
    SPARE_SCOPES = 4,
    COUNTERS_SIZE = 512,
    LARGEST_PID_LIST = 16 * MIB,
};

static SLIST_HEAD(, scope) spares;
static size_t spare_count;
static uint64_t scopes_made;

static void read_counters(int fd, char text[COUNTERS_SIZE])
{
    ssize_t size = pread(fd, text, COUNTERS_SIZE - 1, 0);

    text[MAX(size, 0)] = '\0';
}

uint64_t scope_read_counter(int fd, const char *key)
{
    char text[COUNTERS_SIZE];

    read_counters(fd, text);

    const char *found = strstr(text, key);
    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

static void destroy(struct scope *scope)
{
    fd_close(&scope->fd);
    fd_close(&scope->events_fd);
    fd_close(&scope->memory_events_fd);
    unlinkat(workload.cgroup_fd, scope->name, AT_REMOVEDIR);
    free(scope);
}

static int set_up(struct scope *scope, struct error *err)
{
    AUTO_FREE char *limit = alloc_printf("%u", workload.task_limit);

    if (mkdirat(workload.cgroup_fd, scope->name, 0755) < 0 ||
        (scope->fd = openat(workload.cgroup_fd, scope->name, O_DIRECTORY | O_CLOEXEC)) < 0 ||
        (scope->events_fd = openat(scope->fd, "cgroup.events", O_CLOEXEC)) < 0 ||
        (scope->memory_events_fd = openat(scope->fd, "memory.events", O_CLOEXEC)) < 0)
        return error_errno(err, "making the cgroup %s", scope->name);
    return file_write(scope->fd, "pids.max", bytes_of_string(limit), 0, err);
}

static struct scope *create(struct error *err)
{
    struct scope *scope = NEW(struct scope);

    scope->fd = scope->events_fd = scope->memory_events_fd = -1;
    snprintf(scope->name, sizeof(scope->name), "command-%ju", (uintmax_t)++scopes_made);
    if (set_up(scope, err) < 0) {
        destroy(scope);
        return NULL;
    }
    return scope;
}

int scope_make_spares(struct error *err)
{
    while (spare_count < SPARE_SCOPES) {
        struct scope *scope = create(err);

        if (!scope)
            return -1;
        scope_release(scope);
    }
    return 0;
}

/* Root in the workload may have removed, frozen or entered a spare. */
static bool is_untouched(const struct scope *scope)
{
    char text[COUNTERS_SIZE];

    read_counters(scope->events_fd, text);
    return text_starts_with(text, "populated 0\nfrozen 0\n");
}

struct scope *scope_acquire(struct error *err)
{
    for (struct scope *scope; (scope = SLIST_FIRST(&spares));) {
        SLIST_REMOVE_HEAD(&spares, spare);
        spare_count--;
        if (is_untouched(scope))
            return scope;
        destroy(scope);
    }
    return create(err);
}

void scope_release(struct scope *scope)
{
    if (scope->spoiled || spare_count == SPARE_SCOPES) {
        destroy(scope);
        return;
    }
    SLIST_INSERT_HEAD(&spares, scope, spare);
    spare_count++;
}

bool scope_is_empty(const struct scope *scope)
{
    return scope_read_counter(scope->events_fd, "populated ") == 0;
}

/* The counter cannot be reset, so a scope in which it has moved is not used again. */
uint64_t scope_count_oom_kills(struct scope *scope)
{
    uint64_t kills = scope_read_counter(scope->memory_events_fd, "oom_kill ");

    scope->spoiled |= kills > 0;
    return kills;
}

void scope_signal(struct scope *scope, int signal)
{
    AUTO_BUFFER struct buffer members = {0};
    struct error ignored;
    uint64_t pid;

    /* Only cgroup.kill outruns a fork bomb. Some kernels then kill all that is cloned into it. */
    if (signal == SIGKILL) {
        scope->spoiled = true;
        file_write(scope->fd, "cgroup.kill", bytes_of_string("1"), 0, &ignored);
        return;
    }
    file_read(scope->fd, "cgroup.procs", LARGEST_PID_LIST, &members, &ignored);
    for (char *rest = buffer_string(&members); rest;)
        if (text_parse_u64(strsep(&rest, "\n"), &pid) && pid > 1)
            kill((pid_t)pid, signal);
}
