#include "vmm/virtio/rng.h"

#include "base/id.h"

enum {
    RNG_QUEUE_SIZE = 8,
    RNG_MAX_REQUEST = 4 * KIB,
};

static void work(struct virtio_device *device)
{
    struct virtqueue *queue = &device->queues[0];

    for (struct chain chain; virtqueue_pop(queue, &chain);) {
        struct span answer = span_take(&chain.writable, RNG_MAX_REQUEST);
        size_t size = answer.size;

        for (struct iovec piece; span_next(&answer, &piece);)
            random_fill(piece.iov_base, piece.iov_len);
        virtqueue_push(queue, &chain, size);
    }
}

void rng_plug(struct virtio_device *device)
{
    static const struct virtio_kind kind = {
        .name = "entropy",
        .id = VIRTIO_ID_RNG,
        .queue_count = 1,
        .queue_size = RNG_QUEUE_SIZE,
        .work = work,
    };

    virtio_plug(device, &kind, NULL, (struct bytes){0});
}
