#include "vmm/virtio/pmem.h"

#include <linux/virtio_pmem.h>

enum {
    PMEM_QUEUE_SIZE = 16
};

static void work(struct virtio_device *device)
{
    struct virtqueue *queue = &device->queues[0];

    for (struct chain chain; virtqueue_pop(queue, &chain);) {
        struct virtio_pmem_req request;
        bool understood = span_get(&chain.readable, &request, sizeof(request)) &&
                          request.type == VIRTIO_PMEM_REQ_TYPE_FLUSH;
        struct virtio_pmem_resp response = {.ret = understood ? 0 : UINT32_MAX};

        if (span_put(&chain.writable, &response, sizeof(response)))
            virtqueue_push(queue, &chain, sizeof(response));
        else
            virtqueue_fail(queue, "a request has no room for its answer");
    }
}

void pmem_plug(struct virtio_device *device, uint64_t address, uint64_t size)
{
    static const struct virtio_kind kind = {
        .name = "image",
        .id = VIRTIO_ID_PMEM,
        .queue_count = 1,
        .queue_size = PMEM_QUEUE_SIZE,
        .work = work,
    };
    const struct virtio_pmem_config config = {.start = address, .size = size};

    virtio_plug(device, &kind, NULL, (struct bytes){(const uint8_t *)&config, sizeof(config)});
}
