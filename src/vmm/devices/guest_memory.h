/*
 * The guest's physical memory as devices see it. The machine owns the mappings. It may map other
 * pages over them while the devices are paused, but they never move.
 */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

enum {
    GUEST_MEMORY_MAX_REGIONS = 3 /* RAM below and above the 32-bit hole, and a DAX image */
};

enum guest_access {
    GUEST_READ,
    GUEST_WRITE,
};

struct guest_region {
    uint64_t address;
    uint64_t size;
    uint8_t *host;  /* page-aligned, like `address` */
    bool read_only; /* a DAX image, from which a guest may write straight to its disk */
};

struct guest_memory {
    struct guest_region regions[GUEST_MEMORY_MAX_REGIONS];
    size_t count;
};

/*
 * The only way from a guest's address to a pointer. NULL unless all `size` bytes lie in one region
 * that allows the access. The guest may change them at any moment: copy, then check the copy.
 */
void *guest_memory_at(const struct guest_memory *memory, uint64_t address, uint64_t size,
                      enum guest_access access);
