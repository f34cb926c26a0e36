/*
 * The steps of booting, and the requests that change or measure the whole machine. These mount,
 * format and set the clock, so only main() refers to them, once it knows that it is a guest's init.
 *
 * The agent's own root is the initrd:
 *
 *     /dev /proc /sys /cgroup    the kernel's filesystems
 *     /image                     the image, read-only
 *     /disk                      the writable disk, with the overlay's upper/ and work/, and
 * volumes/ /overlay                   the two together /identity                  /etc/hosts and
 * its like, which stay in RAM /modules                   the kernel's modules that are loaded on
 * demand /runners                   the code runners
 */
#pragma once

#include "agent/exchange.h"

/* mount(2), which makes the folder first. */
int system_mount(const char *type, const char *source, const char *target, unsigned long flags,
                 const char *options, struct error *err);

/* open(2), for a descriptor that is kept for good. */
int system_open(const char *path, int flags, int *fd, struct error *err);

/* In the order of booting. */
int system_mount_kernel_filesystems(struct error *err);
int system_load_modules(struct error *err);
int system_mount_storage(struct error *err);
int system_create_identity(struct error *err);
int system_limit_workload(struct error *err);

/* Moves the calling thread, and the threads that it starts, into the workload's namespaces. */
int system_enter_workload(struct error *err);

/* Parts of those steps. */
int system_format_disk(const char *device, uint64_t size, struct error *err);
int system_enter_cgroup_namespace(struct error *err);

/* Mounts folders of the disk where container runtimes keep their images, if the root has one. */
void system_mount_container_storage(void);

/* Makes a folder or an empty file that does not count as a change, unless the path exists. */
void system_add_plumbing(int folder_fd, const char *path, mode_t mode);

/* What the agent does when the kernel runs it as modprobe. */
int system_load_module_for(const char *alias, struct error *err);

exchange_handler serve_wake;
exchange_handler serve_sync;
exchange_handler serve_stats;

enum {
    SYSTEM_BLOCK_SIZE = 4096
};
