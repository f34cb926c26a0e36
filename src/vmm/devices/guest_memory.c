#include "vmm/devices/guest_memory.h"

void *guest_memory_at(const struct guest_memory *memory, uint64_t address, uint64_t size,
                      enum guest_access access)
{
    for (size_t i = 0; i < memory->count; i++) {
        const struct guest_region *region = &memory->regions[i];
        if (address < region->address || address - region->address >= region->size)
            continue;
        uint64_t offset = address - region->address;
        if (size > region->size - offset || (access == GUEST_WRITE && region->read_only))
            return NULL;
        return region->host + offset;
    }
    return NULL;
}
