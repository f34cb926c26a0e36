/*
 * The balloon device (virtio 1.2, section 5.5), for free-page reporting alone: its target is always
 * zero. Page poisoning is not offered, because a released page may come back with a layer's
 * content.
 */
#pragma once

#include "vmm/virtio/device.h"

void balloon_plug(struct virtio_device *device);
