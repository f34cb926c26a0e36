#include "vmm/fake_guest.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"

enum {
    GUARD_SIZE = 1 * MIB,
    MAX_LAYERS = 512,
    PATIENCE_MS = 30000,
    USED_RING_ALIGNMENT = 64,
    STATUS_FOUND = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER,
};

static struct {
    struct id id;
    int fd;
} layers[MAX_LAYERS];
static size_t layer_count;
static size_t guest_count;

static int new_file(void)
{
    int fd = memfd_create("fake", MFD_CLOEXEC);

    assert_true(fd >= 0);
    return fd;
}

static struct disk_top new_top(struct fake_guest *guest)
{
    int fd = new_file();

    assert_true(layer_count < MAX_LAYERS);
    guest->top = layers[layer_count].id = id_new();
    layers[layer_count++].fd = fd;
    return (struct disk_top){guest->top, dup(fd), dup(fd)};
}

int fake_layer_fd(const struct id *id)
{
    for (size_t i = 0; i < layer_count; i++)
        if (id_equal(&layers[i].id, id))
            return layers[i].fd;
    fail_msg("there is no layer %s", id->text);
    return -1;
}

static void on_interrupt(void *context, uint32_t irq)
{
    struct fake_guest *guest = context;

    guest->interrupts[irq]++;
    eventfd_write(guest->interrupt_fd, 1);
}

static void on_release(void *context, void *host, size_t size)
{
    struct fake_guest *guest = context;

    guest->last_released = (struct bytes){host, size};
    guest->released_size += size;
}

static void map_memory(struct fake_guest *guest)
{
    uint8_t *area =
        mmap(NULL, FAKE_RAM_SIZE + 2 * GUARD_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    assert_ptr_not_equal(area, MAP_FAILED);
    guest->ram = area + GUARD_SIZE;
    assert_int_equal(mprotect(guest->ram, FAKE_RAM_SIZE, PROT_READ | PROT_WRITE), 0);
    assert_int_equal(ftruncate(guest->image_fd, FAKE_IMAGE_SIZE), 0);
    guest->image = mmap(NULL, FAKE_IMAGE_SIZE, PROT_READ, MAP_SHARED, guest->image_fd, 0);
    assert_ptr_not_equal(guest->image, MAP_FAILED);
}

static void load_stack(struct stack *stack, const struct manifest *manifest)
{
    int fds[MANIFEST_MAX_LAYERS];
    struct error err;

    for (size_t i = 0; i < manifest->layer_count; i++)
        fds[i] = dup(fake_layer_fd(&manifest->layers[i]));
    assert_ok(stack_load(stack, manifest, &manifest->disk, fds, &err), &err);
    for (size_t i = 0; i < manifest->layer_count; i++)
        fd_close(&fds[i]);
}

struct fake_guest *fake_guest_make(struct fake_options options)
{
    struct fake_guest *guest = NEW(struct fake_guest);
    struct stack stack = {0};
    struct error err;

    log_set_level(LOG_LEVEL_ERROR);
    guest_count++;
    guest->options = options;
    guest->image_fd = new_file();
    guest->console_fd = new_file();
    guest->interrupt_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    map_memory(guest);
    if (options.disk)
        load_stack(&stack, options.disk);

    guest->devices = devices_create(&(struct device_hooks){guest, on_interrupt, on_release},
                                    guest->console_fd, &err);
    assert_ok(guest->devices ? 0 : -1, &err);
    if (options.threads)
        assert_ok(devices_start(guest->devices, &err), &err);
    const struct devices_config config = {
        .memory.regions = {{0, FAKE_RAM_SIZE, guest->ram, false},
                           {FAKE_IMAGE_ADDRESS, FAKE_IMAGE_SIZE, guest->image, true}},
        .memory.count = options.image_dax ? 2 : 1,
        .image_fd = guest->image_fd,
        .image_size = FAKE_IMAGE_SIZE,
        .image_dax = options.image_dax,
        .image_address = FAKE_IMAGE_ADDRESS,
        .disk_mib = FAKE_DISK_MIB,
        .disk_stack = &stack,
        .disk_top = new_top(guest),
    };
    devices_attach(guest->devices, &config);
    return guest;
}

struct fake_guest *fake_guest_boot(struct fake_options options)
{
    struct fake_guest *guest = fake_guest_make(options);

    devices_resume(guest->devices);
    return guest;
}

void fake_guest_free(struct fake_guest **variable)
{
    struct fake_guest *guest = TAKE(*variable);

    if (!guest)
        return;
    devices_destroy(guest->devices);
    munmap(guest->ram - GUARD_SIZE, FAKE_RAM_SIZE + 2 * GUARD_SIZE);
    munmap(guest->image, FAKE_IMAGE_SIZE);
    fd_close(&guest->image_fd);
    fd_close(&guest->console_fd);
    fd_close(&guest->interrupt_fd);
    free(guest);
    if (--guest_count == 0)
        while (layer_count > 0)
            fd_close(&layers[--layer_count].fd);
}

void fake_guest_seal(struct fake_guest *guest, struct manifest *manifest)
{
    struct error err;

    assert_ok(devices_describe_disk(guest->devices, manifest, &err), &err);
    struct disk_top next = new_top(guest);
    devices_seal_disk(guest->devices, &next);
}

struct fake_guest *fake_guest_fork(struct fake_guest *guest)
{
    AUTO(manifest_free) struct manifest manifest = {0};
    AUTO_BUFFER struct buffer state = {0};
    struct fake_options options = guest->options;
    struct error err;

    devices_pause(guest->devices);
    devices_save(guest->devices, &state);
    fake_guest_seal(guest, &manifest);
    options.disk = &manifest;
    struct fake_guest *child = fake_guest_make(options);
    memcpy(child->ram, guest->ram, FAKE_RAM_SIZE);
    child->driver = guest->driver;
    devices_resume(guest->devices);

    assert_ok(devices_restore(child->devices, buffer_bytes(&state), &err), &err);
    devices_resume(child->devices);
    return child;
}

/* ---- The driver */

uint32_t fake_get(struct fake_guest *guest, enum device_slot slot, size_t offset)
{
    uint64_t address = devices_window(guest->devices, slot).address + offset;
    uint32_t value = 0;

    assert_true(devices_mmio_read(guest->devices, address, &value, sizeof(value)));
    return value;
}

void fake_set(struct fake_guest *guest, enum device_slot slot, size_t offset, uint32_t value)
{
    uint64_t address = devices_window(guest->devices, slot).address + offset;

    assert_true(devices_mmio_write(guest->devices, address, &value, sizeof(value)));
}

void fake_negotiate(struct fake_guest *guest, enum device_slot slot, uint64_t features)
{
    fake_set(guest, slot, VIRTIO_MMIO_STATUS, 0);
    fake_set(guest, slot, VIRTIO_MMIO_STATUS, STATUS_FOUND);
    for (unsigned half = 0; half < 2; half++) {
        fake_set(guest, slot, VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
        fake_set(guest, slot, VIRTIO_MMIO_DRIVER_FEATURES, features >> 32 * half);
    }
    fake_set(guest, slot, VIRTIO_MMIO_STATUS, STATUS_FOUND | VIRTIO_CONFIG_S_FEATURES_OK);
}

struct vring fake_ring(struct fake_guest *guest, enum device_slot slot, unsigned queue)
{
    struct vring ring;

    vring_init(&ring, guest->driver.queues[slot][queue].size,
               guest->ram + (slot * FAKE_MAX_QUEUES + queue) * FAKE_RING_SPACE,
               USED_RING_ALIGNMENT);
    return ring;
}

void fake_lay_out_queue(struct fake_guest *guest, enum device_slot slot, unsigned queue)
{
    fake_set(guest, slot, VIRTIO_MMIO_QUEUE_SEL, queue);
    uint32_t size = fake_get(guest, slot, VIRTIO_MMIO_QUEUE_NUM_MAX);
    guest->driver.queues[slot][queue] = (struct fake_queue){.size = size};

    struct vring ring = fake_ring(guest, slot, queue);
    memset(ring.desc, 0, vring_size(size, USED_RING_ALIGNMENT));
    fake_set(guest, slot, VIRTIO_MMIO_QUEUE_NUM, size);
    fake_set(guest, slot, VIRTIO_MMIO_QUEUE_DESC_LOW, (uint8_t *)ring.desc - guest->ram);
    fake_set(guest, slot, VIRTIO_MMIO_QUEUE_AVAIL_LOW, (uint8_t *)ring.avail - guest->ram);
    fake_set(guest, slot, VIRTIO_MMIO_QUEUE_USED_LOW, (uint8_t *)ring.used - guest->ram);
}

void fake_start(struct fake_guest *guest, enum device_slot slot)
{
    fake_negotiate(guest, slot, FAKE_FEATURES);
    for (unsigned queue = 0; queue < FAKE_MAX_QUEUES; queue++) {
        fake_lay_out_queue(guest, slot, queue);
        fake_set(guest, slot, VIRTIO_MMIO_QUEUE_READY, 1);
    }
    fake_set(guest, slot, VIRTIO_MMIO_STATUS,
             fake_get(guest, slot, VIRTIO_MMIO_STATUS) | VIRTIO_CONFIG_S_DRIVER_OK);
}

void fake_offer_head(struct fake_guest *guest, enum device_slot slot, unsigned queue, uint16_t head)
{
    struct fake_queue *state = &guest->driver.queues[slot][queue];
    struct vring ring = fake_ring(guest, slot, queue);
    uint16_t index = state->offered++;

    ring.avail->ring[index % ring.num] = head;
    __atomic_store_n(&ring.avail->idx, state->offered, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&vring_avail_event(&ring), __ATOMIC_SEQ_CST) == index) {
        guest->driver.notifications++;
        fake_set(guest, slot, VIRTIO_MMIO_QUEUE_NOTIFY, queue);
    }
}

void fake_offer(struct fake_guest *guest, enum device_slot slot, unsigned queue,
                const struct fake_buffer *buffers, size_t count)
{
    struct fake_queue *state = &guest->driver.queues[slot][queue];
    struct vring ring = fake_ring(guest, slot, queue);
    uint16_t head = state->next_descriptor;

    for (size_t i = 0; i < count; i++) {
        uint16_t index = state->next_descriptor;

        state->next_descriptor = (index + 1) % ring.num;
        ring.desc[index] = (struct vring_desc){
            .addr = buffers[i].address,
            .len = buffers[i].size,
            .flags = (buffers[i].writable ? VRING_DESC_F_WRITE : 0) |
                     (i + 1 < count ? VRING_DESC_F_NEXT : 0),
            .next = state->next_descriptor,
        };
    }
    fake_offer_head(guest, slot, queue, head);
}

bool fake_collect(struct fake_guest *guest, enum device_slot slot, unsigned queue,
                  struct vring_used_elem *used)
{
    struct fake_queue *state = &guest->driver.queues[slot][queue];
    struct vring ring = fake_ring(guest, slot, queue);
    bool found = __atomic_load_n(&ring.used->idx, __ATOMIC_SEQ_CST) != state->collected;

    if (found)
        *used = ring.used->ring[state->collected++ % ring.num];
    __atomic_store_n(&vring_used_event(&ring), state->collected, __ATOMIC_SEQ_CST);
    return found;
}

void fake_settle(struct fake_guest *guest)
{
    while (!guest->options.threads && devices_poll(guest->devices))
        continue;
}

struct vring_used_elem fake_await(struct fake_guest *guest, enum device_slot slot, unsigned queue)
{
    struct vring_used_elem used;
    struct pollfd interrupt = {guest->interrupt_fd, POLLIN, 0};
    eventfd_t count;

    fake_settle(guest);
    while (!fake_collect(guest, slot, queue, &used)) {
        if (!guest->options.threads || poll(&interrupt, 1, PATIENCE_MS) != 1)
            fail_msg("queue %u of device %d finished nothing", queue, slot);
        eventfd_read(guest->interrupt_fd, &count);
    }
    return used;
}

unsigned fake_interrupts(struct fake_guest *guest, enum device_slot slot)
{
    return guest->interrupts[devices_window(guest->devices, slot).irq];
}

bool fake_is_broken(struct fake_guest *guest, enum device_slot slot)
{
    return fake_get(guest, slot, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET;
}
