/*
 * The block device (virtio 1.2, section 5.2), over the layered disk or a read-only image. Requests
 * are served in order, in whole 4 KiB blocks.
 *
 * Durability belongs to checkpoints, so no write cache is declared and a flush does nothing. A
 * write for which the host has no room stays in the queue and is tried again: failing it would make
 * the guest's filesystem give up, and a checkpoint can be taken while it waits.
 */
#pragma once

#include "vmm/devices/disk.h"
#include "vmm/virtio/device.h"

/* All is borrowed. */
struct block {
    const char *serial;
    uint64_t size;
    struct disk *disk; /* NULL for an image */
    int image_fd;
    int retry_timer; /* runs the device; a disk's owner sets this */
};

void block_plug_disk(struct virtio_device *device, struct block *block, struct disk *disk);
void block_plug_image(struct virtio_device *device, struct block *block, int fd, uint64_t size);
