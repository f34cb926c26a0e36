#include "vmm/devices/devices.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/wire.h"
#include "vmm/devices/serial.h"
#include "vmm/virtio/balloon.h"
#include "vmm/virtio/block.h"
#include "vmm/virtio/mmio.h"
#include "vmm/virtio/pmem.h"
#include "vmm/virtio/rng.h"
#include "vmm/virtio/vsock.h"

enum {
    DEVICES_STATE_VERSION = 1
};

enum devices_tag {
    TAG_VERSION = 1,
    TAG_SERIAL = 2,
    TAG_FIRST_SLOT = 16,
};

struct devices {
    struct device_hooks hooks;
    struct guest_memory memory;
    uint8_t *registers;
    struct loop stream_loop; /* vsock, which never blocks */
    struct loop file_loop;   /* all that may wait for the host's disk */

    struct serial serial;
    struct virtio_device slots[DEVICE_COUNT];
    size_t open_slots;

    bool attached;
    struct disk disk; /* under the lock of its slot */
    struct block disk_block;
    struct block image_block;
    struct vsock vsock;
};

const int devices_system_calls[] = {
    /* The loops and locks. */
    SYS_epoll_wait,
    SYS_epoll_ctl,
    SYS_timerfd_settime,
    SYS_write,
    SYS_futex,
    SYS_close,
    /* The disk, the image and the console. */
    SYS_preadv,
    SYS_pwritev,
    SYS_pwrite64,
    SYS_fallocate,
    SYS_fstat,
    /* vsock and rng. */
    SYS_recvmsg,
    SYS_sendmsg,
    SYS_shutdown,
    SYS_getrandom,
};
const size_t devices_system_call_count = ARRAY_SIZE(devices_system_calls);

static int open_slots(struct devices *devices, struct error *err)
{
    void *pages =
        mmap(NULL, DEVICES_MMIO_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return error_errno(err, "mapping the registers");
    devices->registers = pages;

    for (size_t slot = 0; slot < DEVICE_COUNT; slot++) {
        struct virtio_wiring wiring = {
            .loop = slot == DEVICE_VSOCK ? &devices->stream_loop : &devices->file_loop,
            .hooks = &devices->hooks,
            .memory = &devices->memory,
            .registers = devices->registers + slot * DEVICE_WINDOW_SIZE,
            .irq = DEVICES_FIRST_IRQ + slot,
        };
        if (virtio_open(&devices->slots[slot], &wiring, err) < 0)
            return -1;
        devices->open_slots++;
    }
    return 0;
}

static int open_parts(struct devices *devices, int console_fd, struct error *err)
{
    if (loop_open(&devices->stream_loop, err) < 0 || loop_open(&devices->file_loop, err) < 0 ||
        serial_open(&devices->serial, &devices->file_loop, &devices->hooks, console_fd, err) < 0 ||
        open_slots(devices, err) < 0)
        return -1;

    vsock_plug(&devices->slots[DEVICE_VSOCK], &devices->vsock);
    rng_plug(&devices->slots[DEVICE_RNG]);
    balloon_plug(&devices->slots[DEVICE_BALLOON]);
    devices->disk_block.retry_timer = loop_add_timer(devices->slots[DEVICE_DISK].handler, err);
    return devices->disk_block.retry_timer < 0 ? -1 : 0;
}

struct devices *devices_create(const struct device_hooks *hooks, int console_fd, struct error *err)
{
    struct devices *devices = NEW(struct devices);

    devices->hooks = *hooks;
    devices->stream_loop = devices->file_loop = LOOP_CLOSED;
    devices->serial.flush_timer = devices->disk_block.retry_timer = -1;
    if (open_parts(devices, console_fd, err) < 0) {
        error_wrap(err, "making the devices");
        devices_destroy(devices);
        return NULL;
    }
    return devices;
}

int devices_start(struct devices *devices, struct error *err)
{
    if (loop_start(&devices->stream_loop, err) < 0)
        return -1;
    return loop_start(&devices->file_loop, err);
}

bool devices_poll(struct devices *devices)
{
    bool streams = loop_turn(&devices->stream_loop, 0);
    bool files = loop_turn(&devices->file_loop, 0);

    return streams || files;
}

void devices_attach(struct devices *devices, const struct devices_config *config)
{
    struct virtio_device *image = &devices->slots[DEVICE_IMAGE];

    devices->memory = config->memory;
    disk_open(&devices->disk, config->disk_mib, config->disk_stack, &config->disk_top);
    block_plug_disk(&devices->slots[DEVICE_DISK], &devices->disk_block, &devices->disk);
    if (config->image_dax)
        pmem_plug(image, config->image_address, config->image_size);
    else
        block_plug_image(image, &devices->image_block, config->image_fd, config->image_size);
    for (size_t slot = 0; slot < DEVICE_COUNT; slot++)
        mmio_publish(&devices->slots[slot]);
    devices->attached = true;
}

void devices_destroy(struct devices *devices)
{
    loop_stop(&devices->stream_loop);
    loop_stop(&devices->file_loop);
    if (devices->vsock.device)
        vsock_close_streams(&devices->vsock);
    if (devices->attached)
        disk_close(&devices->disk);
    fd_close(&devices->disk_block.retry_timer);
    for (size_t slot = 0; slot < devices->open_slots; slot++)
        virtio_close(&devices->slots[slot]);
    serial_close(&devices->serial);
    loop_close(&devices->stream_loop);
    loop_close(&devices->file_loop);
    if (devices->registers)
        munmap(devices->registers, DEVICES_MMIO_SIZE);
    free(devices);
}

/* ---- Accesses */

struct device_window devices_window(const struct devices *devices, enum device_slot slot)
{
    uint64_t address = DEVICES_MMIO_BASE + (uint64_t)slot * DEVICE_WINDOW_SIZE;

    return (struct device_window){
        .address = address,
        .irq = devices->slots[slot].wiring.irq,
        .acknowledge_address = address + VIRTIO_MMIO_INTERRUPT_ACK,
        .notify_address = address + VIRTIO_MMIO_QUEUE_NOTIFY,
        .notify_fd = devices->slots[slot].notify_fd,
    };
}

void *devices_registers(const struct devices *devices)
{
    return devices->registers;
}

static struct virtio_device *slot_at(struct devices *devices, uint64_t address, size_t size)
{
    if (address < DEVICES_MMIO_BASE || address - DEVICES_MMIO_BASE >= DEVICES_MMIO_SIZE ||
        size > DEVICE_WINDOW_SIZE - address % DEVICE_WINDOW_SIZE)
        return NULL;
    return &devices->slots[(address - DEVICES_MMIO_BASE) / DEVICE_WINDOW_SIZE];
}

bool devices_mmio_read(struct devices *devices, uint64_t address, void *data, size_t size)
{
    struct virtio_device *device = slot_at(devices, address, size);

    if (device)
        mmio_read(device, address % DEVICE_WINDOW_SIZE, data, size);
    return device != NULL;
}

bool devices_mmio_write(struct devices *devices, uint64_t address, const void *data, size_t size)
{
    struct virtio_device *device = slot_at(devices, address, size);

    if (device)
        mmio_write(device, address % DEVICE_WINDOW_SIZE, data, size);
    return device != NULL;
}

static bool is_serial_port(uint16_t port)
{
    return port >= SERIAL_PORT_BASE && port < SERIAL_PORT_BASE + SERIAL_PORT_COUNT;
}

bool devices_port_read(struct devices *devices, uint16_t port, uint8_t *value)
{
    if (!is_serial_port(port))
        return false;
    *value = serial_read(&devices->serial, port - SERIAL_PORT_BASE);
    return true;
}

bool devices_port_write(struct devices *devices, uint16_t port, uint8_t value)
{
    if (!is_serial_port(port))
        return false;
    serial_write(&devices->serial, port - SERIAL_PORT_BASE, value);
    return true;
}

void devices_flush_console(struct devices *devices)
{
    serial_flush(&devices->serial);
}

/* ---- Control */

void devices_pause(struct devices *devices)
{
    for (size_t slot = 0; slot < DEVICE_COUNT; slot++)
        virtio_pause(&devices->slots[slot]);
}

void devices_resume(struct devices *devices)
{
    serial_resume(&devices->serial);
    for (size_t slot = 0; slot < DEVICE_COUNT; slot++)
        virtio_resume(&devices->slots[slot]);
}

void devices_save(struct devices *devices, struct buffer *record)
{
    wire_put_u64(record, TAG_VERSION, DEVICES_STATE_VERSION);
    size_t begun = wire_begin(record, TAG_SERIAL);
    serial_save(&devices->serial, record);
    wire_end(record, begun);

    for (size_t slot = 0; slot < DEVICE_COUNT; slot++) {
        begun = wire_begin(record, TAG_FIRST_SLOT + slot);
        mmio_save(&devices->slots[slot], record);
        wire_end(record, begun);
    }
}

int devices_restore(struct devices *devices, struct bytes record, struct error *err)
{
    uint64_t version = wire_u64(record, TAG_VERSION, 0);

    if (version == 0 || !wire_is_valid(record))
        return error_set(err, ERROR_CORRUPT, "the devices' state is damaged");
    if (version > DEVICES_STATE_VERSION)
        return error_set(err, ERROR_INCOMPATIBLE,
                         "a newer Hutch saved these devices; upgrade to restore them");
    if (serial_restore(&devices->serial, wire_bytes(record, TAG_SERIAL), err) < 0)
        return -1;
    for (size_t slot = 0; slot < DEVICE_COUNT; slot++)
        if (mmio_restore(&devices->slots[slot], wire_bytes(record, TAG_FIRST_SLOT + slot), err) < 0)
            return -1;
    return 0;
}

int devices_describe_disk(struct devices *devices, struct manifest *manifest, struct error *err)
{
    LOCKED(&devices->slots[DEVICE_DISK].lock);
    return disk_describe(&devices->disk, manifest, err);
}

void devices_seal_disk(struct devices *devices, const struct disk_top *next)
{
    LOCKED(&devices->slots[DEVICE_DISK].lock);
    disk_seal(&devices->disk, next);
}

uint64_t devices_disk_used(struct devices *devices)
{
    LOCKED(&devices->slots[DEVICE_DISK].lock);
    return disk_used(&devices->disk);
}

void devices_set_egress(struct devices *devices, int channel)
{
    vsock_set_egress(&devices->vsock, channel);
}

void devices_connect(struct devices *devices, int fd, uint32_t port)
{
    vsock_connect(&devices->vsock, fd, port);
}
