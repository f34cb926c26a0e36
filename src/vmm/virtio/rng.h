/* The entropy device (virtio 1.2, section 5.4), fed by the host's kernel. */
#pragma once

#include "vmm/virtio/device.h"

void rng_plug(struct virtio_device *device);
