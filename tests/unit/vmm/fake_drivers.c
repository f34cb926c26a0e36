#include "vmm/fake_drivers.h"

#include <sched.h>
#include <string.h>
#include <sys/socket.h>

#include "base/unix.h"

enum {
    MAX_DATA_SEGMENTS = 254,

    EVENT_ADDRESS = FAKE_VSOCK_AREA,
    TRANSMIT_HEADER = FAKE_VSOCK_AREA + 64,
    TRANSMIT_DATA = FAKE_VSOCK_AREA + 4 * KIB,
    RECEIVE_BUFFERS = TRANSMIT_DATA + FAKE_VSOCK_MAX_SEND,
    LISTENING_PORT = 1024,
};

void fake_block_offer(struct fake_guest *guest, enum device_slot slot, uint32_t type,
                      uint64_t sector, size_t size)
{
    const struct virtio_blk_outhdr header = {.type = type, .sector = sector};
    struct fake_buffer buffers[MAX_DATA_SEGMENTS + 2] = {{FAKE_DISK_AREA, sizeof(header), false}};
    bool writable = type == VIRTIO_BLK_T_IN || type == VIRTIO_BLK_T_GET_ID;
    size_t count = 1;

    memcpy(guest->ram + FAKE_DISK_AREA, &header, sizeof(header));
    for (size_t done = 0, part; done < size; done += part) {
        part = count == MAX_DATA_SEGMENTS ? size : 1 + test_random_below(2 * (size_t)FAKE_BLOCK);
        part = MIN(part, size - done);
        buffers[count++] = (struct fake_buffer){FAKE_BLOCK_DATA + done, part, writable};
    }
    guest->ram[FAKE_BLOCK_STATUS] = UINT8_MAX;
    buffers[count++] = (struct fake_buffer){FAKE_BLOCK_STATUS, 1, true};
    fake_offer(guest, slot, 0, buffers, count);
}

uint8_t fake_block_request(struct fake_guest *guest, enum device_slot slot, uint32_t type,
                           uint64_t sector, size_t size)
{
    fake_block_offer(guest, slot, type, sector, size);
    uint32_t written = fake_await(guest, slot, 0).len;
    uint8_t status = guest->ram[FAKE_BLOCK_STATUS];
    bool filled =
        status == VIRTIO_BLK_S_OK && (type == VIRTIO_BLK_T_IN || type == VIRTIO_BLK_T_GET_ID);

    assert_int_equal(written, 1 + (filled ? size : 0));
    return status;
}

static void disk_request(struct fake_guest *guest, uint32_t type, uint32_t block, size_t size)
{
    assert_int_equal(fake_block_request(guest, DEVICE_DISK, type,
                                        (uint64_t)block * FAKE_SECTORS_PER_BLOCK, size),
                     VIRTIO_BLK_S_OK);
}

void fake_disk_write(struct fake_guest *guest, uint32_t block, const void *data, uint32_t count)
{
    memcpy(guest->ram + FAKE_BLOCK_DATA, data, (size_t)count * FAKE_BLOCK);
    disk_request(guest, VIRTIO_BLK_T_OUT, block, (size_t)count * FAKE_BLOCK);
}

const uint8_t *fake_disk_read(struct fake_guest *guest, uint32_t block, uint32_t count)
{
    memset(guest->ram + FAKE_BLOCK_DATA, '?', (size_t)count * FAKE_BLOCK);
    disk_request(guest, VIRTIO_BLK_T_IN, block, (size_t)count * FAKE_BLOCK);
    return guest->ram + FAKE_BLOCK_DATA;
}

void fake_disk_clear(struct fake_guest *guest, uint32_t type, uint32_t block, uint32_t count)
{
    const struct virtio_blk_discard_write_zeroes range = {
        .sector = (uint64_t)block * FAKE_SECTORS_PER_BLOCK,
        .num_sectors = count * FAKE_SECTORS_PER_BLOCK,
    };

    memcpy(guest->ram + FAKE_BLOCK_DATA, &range, sizeof(range));
    disk_request(guest, type, 0, sizeof(range));
}

/* ---- vsock */

static uint64_t receive_buffer(uint32_t descriptor)
{
    return RECEIVE_BUFFERS + descriptor * sizeof(struct fake_packet);
}

void fake_vsock_add_buffers(struct fake_guest *guest, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t next = guest->driver.queues[DEVICE_VSOCK][FAKE_VSOCK_RECEIVE].next_descriptor;
        struct fake_buffer buffer = {receive_buffer(next), sizeof(struct fake_packet), true};

        fake_offer(guest, DEVICE_VSOCK, FAKE_VSOCK_RECEIVE, &buffer, 1);
    }
}

void fake_vsock_add_event_buffer(struct fake_guest *guest)
{
    struct fake_buffer buffer = {EVENT_ADDRESS, sizeof(struct virtio_vsock_event), true};

    fake_offer(guest, DEVICE_VSOCK, FAKE_VSOCK_EVENT, &buffer, 1);
}

void fake_vsock_start(struct fake_guest *guest, size_t buffers)
{
    fake_start(guest, DEVICE_VSOCK);
    fake_vsock_add_event_buffer(guest);
    fake_vsock_add_buffers(guest, buffers);
}

static void unpack(struct fake_guest *guest, struct vring_used_elem used,
                   struct fake_packet *packet)
{
    assert_in_range(used.len, sizeof(packet->header), sizeof(*packet));
    memcpy(packet, guest->ram + receive_buffer(used.id), used.len);
    assert_int_equal(used.len, sizeof(packet->header) + packet->header.len);
    assert_int_equal(packet->header.src_cid, 2);
    assert_int_equal(packet->header.dst_cid, 3);
    fake_vsock_add_buffers(guest, 1);
}

bool fake_vsock_receive(struct fake_guest *guest, struct fake_packet *packet)
{
    struct vring_used_elem used;

    fake_settle(guest);
    if (!fake_collect(guest, DEVICE_VSOCK, FAKE_VSOCK_RECEIVE, &used))
        return false;
    unpack(guest, used, packet);
    return true;
}

struct fake_packet fake_vsock_expect(struct fake_guest *guest, enum virtio_vsock_op op)
{
    struct fake_packet packet;

    unpack(guest, fake_await(guest, DEVICE_VSOCK, FAKE_VSOCK_RECEIVE), &packet);
    assert_int_equal(packet.header.op, op);
    return packet;
}

void fake_vsock_offer(struct fake_guest *guest, const struct fake_stream *stream,
                      enum virtio_vsock_op op, uint32_t argument, const void *data)
{
    const struct virtio_vsock_hdr header = {
        .src_cid = 3,
        .dst_cid = 2,
        .src_port = stream->guest_port,
        .dst_port = stream->host_port,
        .len = data ? argument : 0,
        .type = VIRTIO_VSOCK_TYPE_STREAM,
        .op = op,
        .flags = data ? 0 : argument,
        .buf_alloc = stream->window,
        .fwd_cnt = stream->consumed,
    };
    const struct fake_buffer buffers[] = {{TRANSMIT_HEADER, sizeof(header), false},
                                          {TRANSMIT_DATA, header.len, false}};

    memcpy(guest->ram + TRANSMIT_HEADER, &header, sizeof(header));
    if (data)
        memcpy(guest->ram + TRANSMIT_DATA, data, header.len);
    fake_offer(guest, DEVICE_VSOCK, FAKE_VSOCK_TRANSMIT, buffers, header.len > 0 ? 2 : 1);
}

void fake_vsock_send(struct fake_guest *guest, const struct fake_stream *stream,
                     enum virtio_vsock_op op, uint32_t argument, const void *data)
{
    struct vring_used_elem used;

    fake_vsock_offer(guest, stream, op, argument, data);
    if (!guest->options.threads) {
        fake_await(guest, DEVICE_VSOCK, FAKE_VSOCK_TRANSMIT);
        return;
    }
    /* This queue seldom interrupts. */
    while (!fake_collect(guest, DEVICE_VSOCK, FAKE_VSOCK_TRANSMIT, &used))
        sched_yield();
}

int fake_vsock_dial(struct fake_guest *guest, uint32_t port)
{
    struct error err;
    int near, far;

    assert_ok(unix_pair(SOCK_STREAM, &near, &far, &err), &err);
    devices_connect(guest->devices, far, port);
    return near;
}

struct fake_stream fake_vsock_open(struct fake_guest *guest, uint32_t window)
{
    int fd = fake_vsock_dial(guest, LISTENING_PORT);
    struct fake_packet request = fake_vsock_expect(guest, VIRTIO_VSOCK_OP_REQUEST);
    struct fake_stream stream = {fd, request.header.src_port, LISTENING_PORT, window, 0};

    assert_int_equal(request.header.dst_port, LISTENING_PORT);
    fake_vsock_send(guest, &stream, VIRTIO_VSOCK_OP_RESPONSE, 0, NULL);
    return stream;
}
