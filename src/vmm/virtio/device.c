#include "vmm/virtio/device.h"

#include <assert.h>
#include <linux/virtio_ring.h>
#include <string.h>

#include "base/fd.h"
#include "base/log.h"
#include "vmm/virtio/mmio.h"

enum {
    STATUS_FOUND = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER,
    STATUS_NEGOTIATED = STATUS_FOUND | VIRTIO_CONFIG_S_FEATURES_OK,
    STATUS_LIVE = STATUS_NEGOTIATED | VIRTIO_CONFIG_S_DRIVER_OK,
    STATUS_DRIVER_BITS = STATUS_LIVE | VIRTIO_CONFIG_S_FAILED,

    /*
     * How much a quiet queue may hold back. Linux charges a packet to its socket until it is freed,
     * at about 1 KiB plus up to twice its size, and wakes no writer while that comes to half of the
     * send buffer, some 100 KiB. What is held back must stay well below that, or a writer hangs.
     */
    QUIET_RING_FRACTION = 8,
    QUIET_MAX_BYTES = 8 * KIB,
};

static void on_notify(void *context, uint32_t detail, uint32_t events)
{
    struct virtio_device *device = context;

    (void)detail;
    (void)events;
    LOCKED(&device->lock);
    virtio_run(device);
}

int virtio_open(struct virtio_device *device, const struct virtio_wiring *wiring, struct error *err)
{
    *device = (struct virtio_device){.wiring = *wiring, .lock = FAIR_LOCK_FREE, .paused = true};
    device->handler = loop_add_handler(wiring->loop, on_notify, device);
    device->notify_fd = loop_add_bell(device->handler, err);
    return device->notify_fd < 0 ? -1 : 0;
}

void virtio_plug(struct virtio_device *device, const struct virtio_kind *kind, void *context,
                 struct bytes config)
{
    assert(kind->queue_count <= VIRTIO_MAX_QUEUES && kind->queue_size <= SPAN_MAX_SEGMENTS &&
           config.size <= sizeof(device->config));
    device->kind = kind;
    device->context = context;
    if (config.size > 0)
        memcpy(device->config, config.data, config.size);
}

static void clear_queues(struct virtio_device *device)
{
    for (size_t i = 0; i < VIRTIO_MAX_QUEUES; i++) {
        virtqueue_stop(&device->queues[i]);
        device->queues[i].layout = (struct virtqueue_layout){0};
    }
}

void virtio_close(struct virtio_device *device)
{
    clear_queues(device);
    fd_close(&device->notify_fd);
}

static void set_paused(struct virtio_device *device, bool paused)
{
    LOCKED(&device->lock);
    device->paused = paused;
}

void virtio_pause(struct virtio_device *device)
{
    set_paused(device, true);
}

/* With EVENT_IDX, a driver that notified during the pause will not do so again. */
void virtio_resume(struct virtio_device *device)
{
    set_paused(device, false);
    loop_ring_bell(device->notify_fd);
}

/* ---- Status (virtio 1.2, section 3.1) */

uint64_t virtio_offered_features(const struct virtio_device *device)
{
    return device->kind->features | VIRTIO_FEATURE(VIRTIO_F_VERSION_1) |
           VIRTIO_FEATURE(VIRTIO_RING_F_EVENT_IDX);
}

static bool features_are_acceptable(const struct virtio_device *device)
{
    return (device->driver_features & ~virtio_offered_features(device)) == 0 &&
           device->driver_features & VIRTIO_FEATURE(VIRTIO_F_VERSION_1);
}

static void reset(struct virtio_device *device)
{
    device->status = 0;
    device->driver_features = 0;
    device->device_features_selector = device->driver_features_selector = 0;
    device->queue_selector = 0;
    clear_queues(device);
    if (device->kind->stop)
        device->kind->stop(device);
}

void virtio_set_status(struct virtio_device *device, uint32_t status)
{
    if (status == 0) {
        reset(device);
        return;
    }
    status = device->status | (status & STATUS_DRIVER_BITS);
    if (status & VIRTIO_CONFIG_S_FEATURES_OK &&
        ((status & STATUS_FOUND) != STATUS_FOUND || !features_are_acceptable(device)))
        return;
    if (status & VIRTIO_CONFIG_S_DRIVER_OK && !(device->status & VIRTIO_CONFIG_S_FEATURES_OK))
        return;
    device->status = status;
}

bool virtio_start_queue(struct virtio_device *device, struct virtqueue *queue)
{
    return device->status == STATUS_NEGOTIATED && !queue->ready &&
           virtqueue_start(queue, device->wiring.memory, device->kind->queue_size,
                           device->driver_features & VIRTIO_FEATURE(VIRTIO_RING_F_EVENT_IDX));
}

/* ---- Work */

static void interrupt(const struct virtio_device *device)
{
    device->wiring.hooks->interrupt(device->wiring.hooks->context, device->wiring.irq);
}

static bool may_wait(const struct virtio_device *device, size_t index)
{
    const struct virtqueue *queue = &device->queues[index];

    return device->kind->quiet_queues >> index & 1 &&
           queue->unannounced.segments < queue->layout.size / QUIET_RING_FRACTION &&
           queue->unannounced.bytes < QUIET_MAX_BYTES;
}

void virtio_announce(struct virtio_device *device)
{
    bool wanted = false;

    for (size_t i = 0; i < device->kind->queue_count; i++)
        if (!may_wait(device, i) && virtqueue_announce(&device->queues[i]))
            wanted = true;
    if (!wanted)
        return;
    /* The queues share one line, so the driver will look at the quiet ones too. */
    for (size_t i = 0; i < device->kind->queue_count; i++)
        virtqueue_announce(&device->queues[i]);
    interrupt(device);
}

void virtio_run(struct virtio_device *device)
{
    if (device->paused || device->status != STATUS_LIVE)
        return;
    device->kind->work(device);
    virtio_announce(device);

    for (size_t i = 0; i < device->kind->queue_count; i++) {
        if (device->queues[i].fault)
            virtio_break(device, device->queues[i].fault);
        if (virtqueue_end_round(&device->queues[i]))
            loop_ring_bell(device->notify_fd);
    }
}

bool virtio_is_broken(const struct virtio_device *device)
{
    return device->status & VIRTIO_CONFIG_S_NEEDS_RESET;
}

void virtio_break(struct virtio_device *device, const char *fault)
{
    if (virtio_is_broken(device))
        return;
    virtio_complain(device, fault);
    device->status |= VIRTIO_CONFIG_S_NEEDS_RESET;
    if (device->kind->stop)
        device->kind->stop(device);
    mmio_publish_status(device);
    if (device->status & VIRTIO_CONFIG_S_DRIVER_OK)
        interrupt(device);
}

void virtio_complain(struct virtio_device *device, const char *trouble)
{
    if (!device->has_complained)
        log_warning("the guest's %s device: %s", device->kind->name, trouble);
    device->has_complained = true;
}
