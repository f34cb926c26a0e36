/*
 * What all virtio devices share: status, features, queues, and rounds of work under a lock. A kind
 * of device is a table of functions plugged into this; mmio.h is the side that the guest sees.
 */
#pragma once

#include <linux/virtio_config.h>
#include <linux/virtio_ids.h>

#include "vmm/devices/devices.h"
#include "vmm/devices/lock.h"
#include "vmm/devices/loop.h"
#include "vmm/virtio/queue.h"

#define VIRTIO_FEATURE(bit) (UINT64_C(1) << (bit))

enum {
    VIRTIO_MAX_QUEUES = 3,
    VIRTIO_MAX_CONFIG_SIZE = 128,
};

struct virtio_device;

/* The functions are called with the lock held. Only `work` is required. */
struct virtio_kind {
    const char *name;
    uint32_t id;
    uint64_t features; /* besides those that all devices have */
    uint32_t queue_count;
    uint32_t queue_size;

    /*
     * A bit for each queue whose finished chains the driver only needs to free. They wait for the
     * next interrupt, and cause one only once they add up to a part of the ring or of memory.
     */
    uint32_t quiet_queues;

    /* Serves all queues. It is called only while the device is live and not paused. */
    void (*work)(struct virtio_device *device);
    /* The driver has reset the device, or broken it. */
    void (*stop)(struct virtio_device *device);
    /* The device's own state, as a record. */
    void (*save)(struct virtio_device *device, struct buffer *record);
    bool (*restore)(struct virtio_device *device, struct bytes record);
};

/* All borrowed. */
struct virtio_wiring {
    struct loop *loop;
    const struct device_hooks *hooks;
    const struct guest_memory *memory;
    void *registers; /* a page */
    uint32_t irq;
};

struct virtio_device {
    struct virtio_wiring wiring;
    const struct loop_handler *handler; /* runs a round */
    int notify_fd;

    const struct virtio_kind *kind;
    void *context; /* the kind's */
    uint32_t config[VIRTIO_MAX_CONFIG_SIZE / sizeof(uint32_t)];

    struct fair_lock lock; /* for all that follows, and for `context` */
    bool paused;
    uint32_t status;
    uint64_t driver_features;
    uint32_t device_features_selector;
    uint32_t driver_features_selector;
    uint32_t queue_selector;
    struct virtqueue queues[VIRTIO_MAX_QUEUES];
    bool has_complained;
};

/* The new device is paused. */
int virtio_open(struct virtio_device *device, const struct virtio_wiring *wiring,
                struct error *err);
void virtio_plug(struct virtio_device *device, const struct virtio_kind *kind, void *context,
                 struct bytes config);
void virtio_close(struct virtio_device *device);

void virtio_pause(struct virtio_device *device);
void virtio_resume(struct virtio_device *device);

/* The rest need the lock. */

uint64_t virtio_offered_features(const struct virtio_device *device);

/* A status that is out of sequence, or accepts features that were not offered, is ignored. */
void virtio_set_status(struct virtio_device *device, uint32_t status);

/* False if it is not the time for that, or the queue's layout is unsound. */
bool virtio_start_queue(struct virtio_device *device, struct virtqueue *queue);

/* Runs a round of work, if the device is live and not paused. */
void virtio_run(struct virtio_device *device);

/* Interrupts now if the driver wants it. The end of each round does this. */
void virtio_announce(struct virtio_device *device);

/* Stops all work until the driver resets the device. */
void virtio_break(struct virtio_device *device, const char *fault);
bool virtio_is_broken(const struct virtio_device *device);

/* Logs the first trouble that a device has, so that no guest can flood the log. */
void virtio_complain(struct virtio_device *device, const char *trouble);
