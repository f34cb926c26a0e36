/*
 * A scope is the cgroup of one command and of all that it starts.
 *
 * Making and removing a cgroup costs more than starting a process, so a few are made ahead, and
 * empty ones are used again. The supervisor's lock guards them.
 */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "base/error.h"

struct scope {
    int fd;
    int events_fd; /* gives EPOLLPRI when scope_is_empty() may have changed */
    int memory_events_fd;
    bool spoiled; /* not to be used again */
    char name[32];
    SLIST_ENTRY(scope) spare;
};

int scope_make_spares(struct error *err);
struct scope *scope_acquire(struct error *err);

/* It must be empty. */
void scope_release(struct scope *scope);

bool scope_is_empty(const struct scope *scope);
uint64_t scope_count_oom_kills(struct scope *scope);
void scope_signal(struct scope *scope, int signal);

/* Reads the number after `key` in a small file of the kernel's, such as cpu.stat. Absent is 0. */
uint64_t scope_read_counter(int fd, const char *key);
