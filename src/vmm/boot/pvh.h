/*
 * Boots Linux with no firmware, by Xen's PVH protocol: the kernel starts in 32-bit mode, with a
 * pointer to its command line, its initrd, the memory map and the ACPI tables.
 */
#pragma once

#include "vmm/kvm/vcpus.h"

struct boot_source {
    int kernel_fd;
    int initrd_fd;
    const char *command_line; /* comes after Hutch's own, and so overrides it */
};

/* Fills zeroed memory, and leaves the vCPUs ready to run. */
int pvh_boot(const struct boot_source *source, const struct guest_memory *memory,
             const struct vm *vm, const struct vcpus *vcpus, struct error *err);

/* Whether a guest that has asked for a reset did so because its kernel panicked. */
bool pvh_has_panicked(const struct guest_memory *memory);
