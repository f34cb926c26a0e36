/*
 * A split virtqueue (virtio 1.2, section 2.7), without indirect descriptors.
 *
 * Devices finish chains in the order that they took them, and give back what they do not finish.
 * So whenever a device's lock is free nothing is in flight, and one index is all of a queue's
 * state. The rings are hostile: each value is read once, and a bad one faults the queue for good.
 */
#pragma once

#include "vmm/devices/guest_memory.h"
#include "vmm/devices/span.h"

/* What the driver sets. It may not change while the queue is ready. */
struct virtqueue_layout {
    uint32_t size;
    uint64_t descriptors;
    uint64_t available;
    uint64_t used;
};

/* An amount of finished work. */
struct virtqueue_tally {
    size_t chains;
    size_t segments;
    size_t bytes;
};

/* A zeroed queue is not ready. */
struct virtqueue {
    struct virtqueue_layout layout;
    bool ready;
    bool event_index;
    const char *fault; /* what the driver did wrong */

    const struct guest_memory *memory;
    const volatile struct vring_desc *descriptors;
    uint16_t *available; /* flags, index, ring, used_event */
    uint16_t *used;      /* flags, index, ring, avail_event */

    uint16_t next_available;
    uint16_t next_used;
    struct iovec *segments; /* of the chains in flight; one for each descriptor at most */
    size_t segment_count;

    struct virtqueue_tally round;       /* since virtqueue_end_round() */
    struct virtqueue_tally unannounced; /* since the driver was last told */
};

/* Valid until no chain of its queue is in flight. */
struct chain {
    uint16_t head;
    size_t segment_count;
    size_t size;
    struct span readable;
    struct span writable;
};

/* Makes the queue ready if its layout is sound. This touches no guest memory. */
bool virtqueue_start(struct virtqueue *queue, const struct guest_memory *memory, uint32_t max_size,
                     bool event_index);
void virtqueue_stop(struct virtqueue *queue);

/* Goes on from a saved index. The interrupt for what came before it may have been lost. */
void virtqueue_continue(struct virtqueue *queue, uint16_t index);

/*
 * Takes the next chain. False if the queue is empty, and then the driver will notify; if it has had
 * its share of this round; or if it is faulty or not ready.
 */
bool virtqueue_pop(struct virtqueue *queue, struct chain *chain);

/* Finishes the oldest chain in flight, with `written` bytes stored in it. */
void virtqueue_push(struct virtqueue *queue, const struct chain *chain, uint32_t written);

/* Gives back all chains in flight, to be taken again. */
void virtqueue_rewind(struct virtqueue *queue);

/* Returns false, so that `return virtqueue_fail(...)` ends a failed function. */
bool virtqueue_fail(struct virtqueue *queue, const char *fault);

/* The driver's index in a ready queue, and whether it has left `index`. If not, it will notify. */
uint16_t virtqueue_driver_index(const struct virtqueue *queue);
bool virtqueue_driver_moved(struct virtqueue *queue, uint16_t index);

/* Counts all finished chains as announced. True if the driver wants an interrupt for one. */
bool virtqueue_announce(struct virtqueue *queue);

/* True if the queue used up its share of the round, and so may need another. */
bool virtqueue_end_round(struct virtqueue *queue);
