/*
 * A guest without a CPU: memory, a device set, and a small virtio driver that uses EVENT_IDX as
 * Linux does. RAM lies between guard pages and the image is mapped read-only, so a stray access by
 * a device is fatal.
 */
#pragma once

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>
#include <stdatomic.h>

#include "testing.h"
#include "vmm/devices/devices.h"

#define FAKE_IMAGE_ADDRESS (4 * GIB)
#define FAKE_FEATURES (UINT64_C(1) << VIRTIO_F_VERSION_1 | UINT64_C(1) << VIRTIO_RING_F_EVENT_IDX)

enum {
    FAKE_RAM_SIZE = 4 * MIB,
    FAKE_IMAGE_SIZE = 2 * MIB,
    FAKE_DISK_MIB = 128, /* more than one page of the top layer's map covers */
    FAKE_MAX_QUEUES = 3,
    FAKE_IRQ_COUNT = 24,

    /* The rings come first in RAM. Tests have the rest. */
    FAKE_RING_SPACE = 16 * KIB,
    FAKE_VSOCK_AREA = 256 * KIB,
    FAKE_DISK_AREA = 2 * MIB,
};

struct fake_options {
    bool image_dax;
    bool threads;
    const struct manifest *disk; /* NULL for a blank one */
};

struct fake_queue {
    uint32_t size;
    uint16_t next_descriptor;
    uint16_t offered;
    uint16_t collected;
};

/* What a fork copies besides RAM. */
struct fake_driver {
    struct fake_queue queues[DEVICE_COUNT][FAKE_MAX_QUEUES];
    size_t notifications;
};

struct fake_guest {
    struct fake_options options;
    struct devices *devices;
    struct fake_driver driver;
    uint8_t *ram;
    uint8_t *image;
    int image_fd;
    int console_fd;
    struct id top;

    atomic_uint interrupts[FAKE_IRQ_COUNT];
    int interrupt_fd;
    struct bytes last_released;
    size_t released_size;
};

struct fake_buffer {
    uint64_t address;
    uint32_t size;
    bool writable;
};

#define AUTO_GUEST AUTO(fake_guest_free)

/* The first leaves the devices paused, ready for devices_restore(). */
struct fake_guest *fake_guest_make(struct fake_options options);
struct fake_guest *fake_guest_boot(struct fake_options options);
void fake_guest_free(struct fake_guest **variable);

/* Saves a guest as a VMM does, and returns a running copy. */
struct fake_guest *fake_guest_fork(struct fake_guest *guest);

/* Seals the disk, and describes it in an empty manifest. */
void fake_guest_seal(struct fake_guest *guest, struct manifest *manifest);

/* A layer's file, borrowed. Layers last until no guest is left. */
int fake_layer_fd(const struct id *id);

uint32_t fake_get(struct fake_guest *guest, enum device_slot slot, size_t offset);
void fake_set(struct fake_guest *guest, enum device_slot slot, size_t offset, uint32_t value);

/* The driver's steps, and then all of them for every queue. */
void fake_negotiate(struct fake_guest *guest, enum device_slot slot, uint64_t features);
void fake_lay_out_queue(struct fake_guest *guest, enum device_slot slot, unsigned queue);
void fake_start(struct fake_guest *guest, enum device_slot slot);

struct vring fake_ring(struct fake_guest *guest, enum device_slot slot, unsigned queue);

/* Offers a head, or a chain of the next descriptors in turn. Notifies if the device asked. */
void fake_offer_head(struct fake_guest *guest, enum device_slot slot, unsigned queue,
                     uint16_t head);
void fake_offer(struct fake_guest *guest, enum device_slot slot, unsigned queue,
                const struct fake_buffer *buffers, size_t count);

/* Takes a finished chain. If there is none, asks for an interrupt. */
bool fake_collect(struct fake_guest *guest, enum device_slot slot, unsigned queue,
                  struct vring_used_elem *used);

/* Without threads, does all work that is ready. With them, does nothing. */
void fake_settle(struct fake_guest *guest);

/* Waits for a finished chain, and fails if none comes. With threads it relies on interrupts. */
struct vring_used_elem fake_await(struct fake_guest *guest, enum device_slot slot, unsigned queue);

unsigned fake_interrupts(struct fake_guest *guest, enum device_slot slot);
bool fake_is_broken(struct fake_guest *guest, enum device_slot slot);
