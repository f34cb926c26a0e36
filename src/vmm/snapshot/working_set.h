/*
 * The pages that a guest touches first after a restore. Each would cost an exit and a fault, or two
 * of each if it is read and then written, so a restore maps them all before the guest runs.
 *
 * They are found by rehearsal: a checkpoint leaves no page mapped, the guest is made to do what a
 * fresh clone does, and the page map then lists what that touched. A set is only ever a hint.
 */
#pragma once

#include <linux/kvm.h>

#include "base/buffer.h"
#include "vmm/devices/guest_memory.h"
#include "vmm/snapshot/pagemap.h"

enum {
    WORKING_SET_MAX_WRITTEN = 1024, /* pages; each is private memory in every clone */
    WORKING_SET_MAX_READ = 8192,
};

/* The extents are of guest-physical pages. A zeroed set is empty. */
struct working_set {
    struct extent_table written;
    struct extent_table read;
};

/*
 * Call right after a checkpoint, while the guest is still paused. Returns whether all of memory is
 * watched (watcher.h). If not, reads cannot be told apart, and only the written pages are found.
 */
bool working_set_begin_rehearsal(const struct guest_memory *memory, int watcher);
void working_set_end_rehearsal(const struct guest_memory *memory, int watcher);

/* Fills an empty set. */
int working_set_collect(struct working_set *set, const struct guest_memory *memory,
                        const struct pagemap *pagemap, bool watched, struct error *err);

void working_set_encode(const struct working_set *set, struct buffer *record);

/* Fills an empty set from a hostile record. It stops at what is malformed or past the limits. */
void working_set_decode(struct working_set *set, struct bytes record);

/* Does as much as this host can. The vCPU's state must be loaded. */
void working_set_map(const struct working_set *set, const struct guest_memory *memory, int vcpu_fd);

void working_set_free(struct working_set *set);

/* From linux/kvm.h of Linux 6.11. */
struct pre_fault_range {
    uint64_t address, size, flags, padding[5];
};

#define PRE_FAULT_REQUEST _IOWR(KVMIO, 0xd5, struct pre_fault_range)
