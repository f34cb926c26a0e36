#include "vmm/virtio/mmio.h"

#include <string.h>

#include "base/wire.h"

enum {
    MMIO_MAGIC = 0x74726976, /* "virt" */
    MMIO_VERSION = 2,
    MMIO_VENDOR = 0x48435448, /* "HTCH" */
    REGISTER_SIZE = sizeof(uint32_t),
    REGISTER_BITS = 32,
};

enum device_tag {
    TAG_ID = 1,
    TAG_STATUS = 2,
    TAG_FEATURES = 3,
    TAG_DEVICE_FEATURES_SELECTOR = 4,
    TAG_DRIVER_FEATURES_SELECTOR = 5,
    TAG_QUEUE_SELECTOR = 6,
    TAG_CONTEXT = 7,
    TAG_FIRST_QUEUE = 16,
};

enum queue_tag {
    TAG_SIZE = 1,
    TAG_DESCRIPTORS = 2,
    TAG_AVAILABLE = 3,
    TAG_USED = 4,
    TAG_READY = 5,
    TAG_INDEX = 6,
};

static uint32_t *register_at(const struct virtio_device *device, size_t offset)
{
    return (uint32_t *)device->wiring.registers + offset / REGISTER_SIZE;
}

static struct virtqueue *selected_queue(struct virtio_device *device)
{
    if (device->queue_selector >= device->kind->queue_count)
        return NULL;
    return &device->queues[device->queue_selector];
}

/* ---- Reading */

static void show(struct virtio_device *device, size_t offset, uint32_t value)
{
    __atomic_store_n(register_at(device, offset), value, __ATOMIC_RELEASE);
}

void mmio_publish_status(struct virtio_device *device)
{
    show(device, VIRTIO_MMIO_STATUS, device->status);
    show(device, VIRTIO_MMIO_INTERRUPT_STATUS,
         VIRTIO_MMIO_INT_VRING | (virtio_is_broken(device) ? VIRTIO_MMIO_INT_CONFIG : 0));
}

static void publish_changes(struct virtio_device *device)
{
    const struct virtqueue *queue = selected_queue(device);
    uint32_t half = device->device_features_selector;

    show(device, VIRTIO_MMIO_DEVICE_FEATURES,
         half <= 1 ? virtio_offered_features(device) >> half * REGISTER_BITS : 0);
    show(device, VIRTIO_MMIO_QUEUE_NUM_MAX, queue ? device->kind->queue_size : 0);
    show(device, VIRTIO_MMIO_QUEUE_READY, queue && queue->ready);
    mmio_publish_status(device);
}

void mmio_publish(struct virtio_device *device)
{
    LOCKED(&device->lock);

    show(device, VIRTIO_MMIO_MAGIC_VALUE, MMIO_MAGIC);
    show(device, VIRTIO_MMIO_VERSION, MMIO_VERSION);
    show(device, VIRTIO_MMIO_DEVICE_ID, device->kind->id);
    show(device, VIRTIO_MMIO_VENDOR_ID, MMIO_VENDOR);
    show(device, VIRTIO_MMIO_SHM_LEN_LOW, UINT32_MAX); /* there are no shared regions */
    show(device, VIRTIO_MMIO_SHM_LEN_HIGH, UINT32_MAX);
    for (size_t i = 0; i < ARRAY_SIZE(device->config); i++)
        show(device, VIRTIO_MMIO_CONFIG + i * REGISTER_SIZE, device->config[i]);
    publish_changes(device);
}

void mmio_read(const struct virtio_device *device, size_t offset, void *data, size_t size)
{
    for (uint8_t *byte = data; size > 0; size--, offset++) {
        uint32_t value = __atomic_load_n(register_at(device, offset), __ATOMIC_ACQUIRE);

        *byte++ = value >> offset % REGISTER_SIZE * CHAR_BIT;
    }
}

/* ---- Writing */

static void set_half(uint64_t *whole, uint32_t half, uint32_t value)
{
    unsigned shift = half * REGISTER_BITS;

    *whole = (*whole & ~((uint64_t)UINT32_MAX << shift)) | (uint64_t)value << shift;
}

static void write_layout(struct virtqueue_layout *layout, size_t offset, uint32_t value)
{
    switch (offset) {
    case VIRTIO_MMIO_QUEUE_NUM:
        layout->size = value;
        break;
    case VIRTIO_MMIO_QUEUE_DESC_LOW:
    case VIRTIO_MMIO_QUEUE_DESC_HIGH:
        set_half(&layout->descriptors, offset == VIRTIO_MMIO_QUEUE_DESC_HIGH, value);
        break;
    case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
    case VIRTIO_MMIO_QUEUE_AVAIL_HIGH:
        set_half(&layout->available, offset == VIRTIO_MMIO_QUEUE_AVAIL_HIGH, value);
        break;
    case VIRTIO_MMIO_QUEUE_USED_LOW:
    case VIRTIO_MMIO_QUEUE_USED_HIGH:
        set_half(&layout->used, offset == VIRTIO_MMIO_QUEUE_USED_HIGH, value);
        break;
    }
}

static void write_queue(struct virtio_device *device, size_t offset, uint32_t value)
{
    struct virtqueue *queue = selected_queue(device);

    if (!queue)
        return;
    if (offset == VIRTIO_MMIO_QUEUE_READY && value == 0)
        virtqueue_stop(queue);
    else if (queue->ready)
        return;
    else if (offset != VIRTIO_MMIO_QUEUE_READY)
        write_layout(&queue->layout, offset, value);
    else if (!virtio_start_queue(device, queue))
        virtio_break(device, "a queue was set up wrongly");
}

/* No device has a setting that a driver can change, so writes to its configuration do nothing. */
static void write_register(struct virtio_device *device, size_t offset, uint32_t value)
{
    switch (offset) {
    case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
        device->device_features_selector = value;
        break;
    case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
        device->driver_features_selector = value;
        break;
    case VIRTIO_MMIO_DRIVER_FEATURES:
        if (!(device->status & VIRTIO_CONFIG_S_FEATURES_OK) &&
            device->driver_features_selector <= 1)
            set_half(&device->driver_features, device->driver_features_selector, value);
        break;
    case VIRTIO_MMIO_QUEUE_SEL:
        device->queue_selector = value;
        break;
    case VIRTIO_MMIO_STATUS:
        virtio_set_status(device, value);
        loop_ring_bell(device->notify_fd); /* work may have been waiting for the driver */
        break;
    default:
        write_queue(device, offset, value);
    }
}

void mmio_write(struct virtio_device *device, size_t offset, const void *data, size_t size)
{
    uint32_t value;

    if (size != REGISTER_SIZE || offset == VIRTIO_MMIO_INTERRUPT_ACK)
        return;
    if (offset == VIRTIO_MMIO_QUEUE_NOTIFY) {
        loop_ring_bell(device->notify_fd);
        return;
    }
    memcpy(&value, data, size);
    LOCKED(&device->lock);
    write_register(device, offset, value);
    publish_changes(device);
}

/* ---- Saving and restoring */

static void save_queue(const struct virtqueue *queue, uint16_t tag, struct buffer *record)
{
    size_t begun = wire_begin(record, tag);

    wire_put_u64(record, TAG_SIZE, queue->layout.size);
    wire_put_u64(record, TAG_DESCRIPTORS, queue->layout.descriptors);
    wire_put_u64(record, TAG_AVAILABLE, queue->layout.available);
    wire_put_u64(record, TAG_USED, queue->layout.used);
    wire_put_u64(record, TAG_READY, queue->ready);
    wire_put_u64(record, TAG_INDEX, queue->next_used);
    wire_end(record, begun);
}

void mmio_save(struct virtio_device *device, struct buffer *record)
{
    LOCKED(&device->lock);

    wire_put_u64(record, TAG_ID, device->kind->id);
    wire_put_u64(record, TAG_STATUS, device->status);
    wire_put_u64(record, TAG_FEATURES, device->driver_features);
    wire_put_u64(record, TAG_DEVICE_FEATURES_SELECTOR, device->device_features_selector);
    wire_put_u64(record, TAG_DRIVER_FEATURES_SELECTOR, device->driver_features_selector);
    wire_put_u64(record, TAG_QUEUE_SELECTOR, device->queue_selector);
    for (size_t i = 0; i < device->kind->queue_count; i++)
        save_queue(&device->queues[i], TAG_FIRST_QUEUE + i, record);
    if (device->kind->save) {
        size_t begun = wire_begin(record, TAG_CONTEXT);
        device->kind->save(device, record);
        wire_end(record, begun);
    }
}

static bool restore_queue(struct virtio_device *device, struct virtqueue *queue,
                          struct bytes record)
{
    uint64_t size = wire_u64(record, TAG_SIZE, UINT64_MAX);
    uint64_t index = wire_u64(record, TAG_INDEX, UINT64_MAX);

    if (size > UINT32_MAX || index > UINT16_MAX)
        return false;
    queue->layout = (struct virtqueue_layout){
        .size = size,
        .descriptors = wire_u64(record, TAG_DESCRIPTORS, 0),
        .available = wire_u64(record, TAG_AVAILABLE, 0),
        .used = wire_u64(record, TAG_USED, 0),
    };
    if (!wire_u64(record, TAG_READY, false))
        return true;
    if (!virtio_start_queue(device, queue))
        return false;
    virtqueue_continue(queue, index);
    return true;
}

static bool replay(struct virtio_device *device, struct bytes record)
{
    const uint32_t after_queues = VIRTIO_CONFIG_S_DRIVER_OK | VIRTIO_CONFIG_S_FAILED;
    uint64_t status = wire_u64(record, TAG_STATUS, UINT64_MAX);

    if (!wire_is_valid(record) || wire_u64(record, TAG_ID, 0) != device->kind->id)
        return false;
    device->driver_features = wire_u64(record, TAG_FEATURES, 0);
    if ((uint32_t)status & ~after_queues)
        virtio_set_status(device, status & ~after_queues);
    for (size_t i = 0; i < device->kind->queue_count; i++)
        if (!restore_queue(device, &device->queues[i], wire_bytes(record, TAG_FIRST_QUEUE + i)))
            return false;
    if (status & after_queues)
        virtio_set_status(device, status);
    device->status |= status & VIRTIO_CONFIG_S_NEEDS_RESET;

    device->device_features_selector = wire_u64(record, TAG_DEVICE_FEATURES_SELECTOR, 0);
    device->driver_features_selector = wire_u64(record, TAG_DRIVER_FEATURES_SELECTOR, 0);
    device->queue_selector = wire_u64(record, TAG_QUEUE_SELECTOR, 0);
    return device->status == status &&
           (!device->kind->restore ||
            device->kind->restore(device, wire_bytes(record, TAG_CONTEXT)));
}

int mmio_restore(struct virtio_device *device, struct bytes record, struct error *err)
{
    LOCKED(&device->lock);

    if (!replay(device, record))
        return error_set(err, ERROR_CORRUPT, "the %s device's state is damaged",
                         device->kind->name);
    publish_changes(device);
    return 0;
}
