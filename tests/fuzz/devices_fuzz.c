/*
 * A hostile guest against the transport and every device. The input is a script of register
 * accesses, writes to the rings, requests and host-side events. Whatever state it reaches, the set
 * must restore from its own record.
 */
#include <string.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "vmm/fake_drivers.h"

enum {
    MAX_STEPS = 200,
    MAX_FORKS = 2,
    MAX_CHAIN = 4,
    SOCKETS = 3,
    FIRST_HOST_PORT = 1 << 30,
};

struct script {
    struct bytes rest;
    struct fake_guest *guest;
    int sockets[SOCKETS];
    int forks;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A number of `size` bytes. Past the end of the input it is zero. */
static uint64_t take(struct script *script, size_t size)
{
    uint64_t value = 0;

    size = MIN(size, script->rest.size);
    memcpy(&value, script->rest.data, size);
    script->rest = (struct bytes){script->rest.data + size, script->rest.size - size};
    return value;
}

static void access_register(struct script *script)
{
    uint64_t address = DEVICES_MMIO_BASE + take(script, 1) % DEVICE_COUNT * DEVICE_WINDOW_SIZE;
    bool odd = take(script, 1) % 8 == 0;
    size_t size = odd ? 1 + take(script, 1) % 8 : 4;

    address += odd ? take(script, 2) : take(script, 1) * 4;
    uint64_t value = take(script, size);
    devices_mmio_write(script->guest->devices, address, &value, size);
    devices_mmio_read(script->guest->devices, address, &value, size);
}

static void access_port(struct script *script)
{
    uint16_t port = SERIAL_PORT_BASE + take(script, 1) % (SERIAL_PORT_COUNT + 1);
    uint8_t value = take(script, 1);

    devices_port_write(script->guest->devices, port, value);
    devices_port_read(script->guest->devices, port, &value);
}

static void choose_queue(struct script *script, enum device_slot *slot, unsigned *queue)
{
    *slot = take(script, 1) % DEVICE_COUNT;
    *queue = take(script, 1) % FAKE_MAX_QUEUES;
    if (script->guest->driver.queues[*slot][*queue].size == 0)
        *queue = 0;
}

static void scribble_on_ring(struct script *script)
{
    enum device_slot slot;
    unsigned queue;

    choose_queue(script, &slot, &queue);
    struct vring ring = fake_ring(script->guest, slot, queue);
    uint8_t *parts[] = {(uint8_t *)ring.desc, (uint8_t *)ring.avail, (uint8_t *)ring.used};
    uint8_t *place = parts[take(script, 1) % ARRAY_SIZE(parts)];
    place += take(script, 1);
    *place = take(script, 1);
    fake_set(script->guest, slot, VIRTIO_MMIO_QUEUE_NOTIFY, queue);
}

static void offer_chain(struct script *script)
{
    const uint64_t bases[] = {FAKE_DISK_AREA, FAKE_RAM_SIZE - UINT16_MAX, FAKE_IMAGE_ADDRESS, 0};
    struct fake_buffer buffers[MAX_CHAIN];
    size_t count = 1 + take(script, 1) % MAX_CHAIN;
    enum device_slot slot;
    unsigned queue;

    choose_queue(script, &slot, &queue);
    for (size_t i = 0; i < count; i++) {
        uint8_t kind = take(script, 1);

        buffers[i].address = bases[kind % ARRAY_SIZE(bases)] + take(script, 2);
        buffers[i].size = take(script, 2);
        buffers[i].writable = kind > INT8_MAX;
    }
    fake_offer(script->guest, slot, queue, buffers, count);
}

static void request_blocks(struct script *script)
{
    enum device_slot slot = take(script, 1) % 2 ? DEVICE_IMAGE : DEVICE_DISK;
    uint32_t type = take(script, 1) % 16;
    uint64_t sector =
        take(script, 1) % 4 ? take(script, 2) * FAKE_SECTORS_PER_BLOCK : take(script, 8);
    struct virtio_blk_discard_write_zeroes range = {sector, 0, 0};
    const size_t sizes[] = {sizeof(range), VIRTIO_BLK_ID_BYTES, 0, FAKE_BLOCK, 5 * FAKE_BLOCK};

    range.num_sectors = take(script, 3);
    memcpy(script->guest->ram + FAKE_BLOCK_DATA, &range, sizeof(range));
    fake_block_offer(script->guest, slot, type, sector, sizes[take(script, 1) % ARRAY_SIZE(sizes)]);
}

static void send_packet(struct script *script)
{
    static const uint8_t payload[FAKE_VSOCK_MAX_SEND];
    struct fake_stream stream = {.host_port = FIRST_HOST_PORT + take(script, 1) % 4};
    enum virtio_vsock_op op = take(script, 1) % 9;

    stream.window = take(script, 4);
    stream.consumed = take(script, 4);
    fake_vsock_offer(script->guest, &stream, op, take(script, 2),
                     op == VIRTIO_VSOCK_OP_RW ? payload : NULL);
}

static void act_on_host(struct script *script)
{
    static uint8_t bytes[UINT16_MAX];
    int *fd = &script->sockets[take(script, 1) % SOCKETS];
    uint8_t action = take(script, 1) % 6;

    if (*fd < 0)
        *fd = fake_vsock_dial(script->guest, 0);
    else if (action <= SHUT_RDWR)
        shutdown(*fd, action);
    else if (action == 3)
        send(*fd, bytes, take(script, 2), MSG_NOSIGNAL);
    else if (action == 4)
        recv(*fd, bytes, take(script, 2), 0);
    else
        fd_close(fd);
}

static void restart_device(struct script *script)
{
    fake_start(script->guest, take(script, 1) % DEVICE_COUNT);
}

static void refill_vsock(struct script *script)
{
    fake_vsock_add_buffers(script->guest, take(script, 1) % 32);
    fake_vsock_add_event_buffer(script->guest);
}

static void become_child(struct script *script)
{
    if (script->forks++ >= MAX_FORKS)
        return;
    struct fake_guest *child = fake_guest_fork(script->guest);
    fake_guest_free(&script->guest);
    script->guest = child;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const steps[])(struct script *) = {
        access_register, access_port, scribble_on_ring, offer_chain,  request_blocks,
        send_packet,     act_on_host, restart_device,   refill_vsock, become_child,
    };
    struct script script = {.rest = {data, size}, .sockets = {-1, -1, -1}};

    script.guest = fake_guest_boot((struct fake_options){.image_dax = take(&script, 1) % 2});
    for (size_t slot = 0; slot < DEVICE_COUNT; slot++)
        fake_start(script.guest, slot);
    fake_vsock_add_buffers(script.guest, 8);
    fake_vsock_add_event_buffer(script.guest);

    for (int i = 0; i < MAX_STEPS && script.rest.size > 0; i++) {
        uint8_t choice = take(&script, 1);

        steps[choice % ARRAY_SIZE(steps)](&script);
        if (choice <= INT8_MAX)
            devices_poll(script.guest->devices);
    }
    devices_poll(script.guest->devices);
    for (size_t i = 0; i < SOCKETS; i++)
        fd_close(&script.sockets[i]);
    fake_guest_free(&script.guest);
    return 0;
}
