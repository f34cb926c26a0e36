/*
 * The persistent-memory device (virtio 1.2, section 5.19). It only says where the machine has
 * mapped the image, which is read-only, so a flush has nothing to do.
 */
#pragma once

#include "vmm/virtio/device.h"

void pmem_plug(struct virtio_device *device, uint64_t address, uint64_t size);
