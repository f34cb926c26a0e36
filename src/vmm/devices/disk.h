/*
 * A guest's writable disk: a top layer that takes writes, over a stack of sealed layers. Blocks are
 * LAYER_PAGE_SIZE bytes. Callers keep requests within the disk and to whole blocks, and take turns.
 * The disk owns all of its descriptors.
 */
#pragma once

#include "format/top_layer.h"
#include "vmm/devices/devices.h"
#include "vmm/devices/span.h"

struct disk {
    uint32_t size_mib;
    struct stack stack;
    struct top_layer top;
    struct id top_id;
    int top_reader;
};

/* Takes `stack`, leaving it empty, and the descriptors of `top`. */
void disk_open(struct disk *disk, uint32_t size_mib, struct stack *stack,
               const struct disk_top *top);
void disk_close(struct disk *disk);

int disk_read(const struct disk *disk, uint32_t block, struct span data, struct error *err);

/* When the host has no room, these fail with ERROR_DISK_FULL and may be repeated. */
int disk_write(struct disk *disk, uint32_t block, struct span data, struct error *err);
int disk_discard(struct disk *disk, uint32_t block, uint32_t count, struct error *err);

/* As devices_describe_disk(), devices_seal_disk() and devices_disk_used(). */
int disk_describe(struct disk *disk, struct manifest *manifest, struct error *err);
void disk_seal(struct disk *disk, const struct disk_top *next);
uint64_t disk_used(const struct disk *disk);
