/*
 * The agent's handles on the world that commands live in.
 *
 * They are opened once, before any request, and never closed, so nothing that a command deletes
 * can take them away. Only system/ mounts, formats or sets the clock; all else reaches the machine
 * through these, and so runs in tests with an ordinary folder as the root.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define WORKLOAD_FOLDER "/workspace"

/* Set on what the agent itself adds to the image, so that it does not count as a change. */
#define WORKLOAD_PLUMBING_XATTR "trusted.hutch.plumbing"

/* The agent's threads have a shorter time slice than commands, so output leaves when it is written.
 */
#define WORKLOAD_AGENT_SLICE_US 300

struct workload {
    int root_fd;               /* every path in a request resolves inside this folder */
    int overlay_fd;            /* the same files, without /proc and the other mounts */
    int image_fd;              /* the overlay's lower layer */
    int upper_fd;              /* its upper layer */
    int index_fd;              /* its index of the image's hard links that have been changed */
    int cgroup_fd;             /* the parent of all commands' cgroups; with -1 they get none */
    int terminals_fd;          /* a devpts */
    int null_fd;               /* /dev/null */
    unsigned task_limit;       /* for one command */
    size_t buffer_limit;       /* for one log or first input: init must never run out of memory */
    unsigned connection_limit; /* outbound, at once */
    const char *runners;       /* the folder of the code runners, as commands see it */
};

extern struct workload workload;

bool workload_disk_is_full(void);
