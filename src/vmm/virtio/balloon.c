#include "vmm/virtio/balloon.h"

#include <linux/virtio_balloon.h>

/* Linux numbers only the queues of negotiated features, so reporting follows the first two. */
enum {
    QUEUE_INFLATE,
    QUEUE_DEFLATE,
    QUEUE_REPORTING,
    QUEUE_COUNT,
};

/* Linux reports up to 32 ranges of 4 MiB at once. */
enum {
    BALLOON_QUEUE_SIZE = 32,
    MAX_REPORT_SIZE = 256 * MIB,
};

static void release(const struct device_hooks *hooks, struct span report)
{
    for (struct iovec range; span_next(&report, &range);)
        if (((uintptr_t)range.iov_base | range.iov_len) % LAYER_PAGE_SIZE == 0)
            hooks->release_memory(hooks->context, range.iov_base, range.iov_len);
}

static void work(struct virtio_device *device)
{
    for (size_t i = 0; i < QUEUE_COUNT; i++) {
        for (struct chain chain; virtqueue_pop(&device->queues[i], &chain);) {
            if (i == QUEUE_REPORTING)
                release(device->wiring.hooks, span_take(&chain.writable, MAX_REPORT_SIZE));
            virtqueue_push(&device->queues[i], &chain, 0);
        }
    }
}

void balloon_plug(struct virtio_device *device)
{
    static const struct virtio_kind kind = {
        .name = "balloon",
        .id = VIRTIO_ID_BALLOON,
        .features = VIRTIO_FEATURE(VIRTIO_BALLOON_F_REPORTING),
        .queue_count = QUEUE_COUNT,
        .queue_size = BALLOON_QUEUE_SIZE,
        .work = work,
    };

    virtio_plug(device, &kind, NULL, (struct bytes){0});
}
