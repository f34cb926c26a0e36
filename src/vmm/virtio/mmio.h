/*
 * The virtio-mmio transport, version 2 (virtio 1.2, section 4.2), and its saved form.
 *
 * What a driver can read is kept in a page, brought up to date after each write, so that a guest
 * can read it without an exit. InterruptStatus always says that a queue has news, since a driver
 * checks the queues anyway. So an interrupt leaves no state here, and its acknowledgement no work.
 */
#pragma once

#include <linux/virtio_mmio.h>

#include "vmm/virtio/device.h"

/* Fills the page of a device that has just been plugged. */
void mmio_publish(struct virtio_device *device);

/* Updates the page after the device changed its own status. Needs the lock. */
void mmio_publish_status(struct virtio_device *device);

/* The access lies within the page. Reads, notifications and acknowledgements take no lock. */
void mmio_read(const struct virtio_device *device, size_t offset, void *data, size_t size);
void mmio_write(struct virtio_device *device, size_t offset, const void *data, size_t size);

void mmio_save(struct virtio_device *device, struct buffer *record);

/* Takes a new device through the driver's own steps, so the record meets the same checks. */
int mmio_restore(struct virtio_device *device, struct bytes record, struct error *err);
