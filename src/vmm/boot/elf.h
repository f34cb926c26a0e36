/* Loads a kernel that is an ELF file (a vmlinux) with a PVH entry point. */
#pragma once

#include "base/error.h"
#include "vmm/devices/guest_memory.h"

struct loaded_kernel {
    uint32_t entry;
    uint64_t end; /* the first address past it */
};

/* The memory must be zero. A file that is no such kernel, or does not fit, is ERROR_INVALID. */
int elf_load_kernel(int fd, const struct guest_memory *memory, struct loaded_kernel *kernel,
                    struct error *err);
