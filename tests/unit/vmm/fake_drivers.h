/* Block and vsock drivers for the fake guest. */
#pragma once

#include <linux/virtio_blk.h>
#include <linux/virtio_vsock.h>

#include "vmm/fake_guest.h"

enum {
    FAKE_BLOCK = LAYER_PAGE_SIZE,
    FAKE_SECTORS_PER_BLOCK = FAKE_BLOCK / 512,
    FAKE_BLOCK_STATUS = FAKE_DISK_AREA + 64,
    FAKE_BLOCK_DATA = FAKE_DISK_AREA + FAKE_BLOCK,

    FAKE_VSOCK_RECEIVE = 0,
    FAKE_VSOCK_TRANSMIT = 1,
    FAKE_VSOCK_EVENT = 2,
    FAKE_VSOCK_BUFFER = 4 * KIB,
    FAKE_VSOCK_MAX_SEND = 64 * KIB,
};

/* Offers a request whose `size` bytes of data lie at FAKE_BLOCK_DATA, cut into random segments. */
void fake_block_offer(struct fake_guest *guest, enum device_slot slot, uint32_t type,
                      uint64_t sector, size_t size);

/* The same, and waits for its status. */
uint8_t fake_block_request(struct fake_guest *guest, enum device_slot slot, uint32_t type,
                           uint64_t sector, size_t size);

/* Requests to the writable disk that must succeed. A read's result lasts until the next request. */
void fake_disk_write(struct fake_guest *guest, uint32_t block, const void *data, uint32_t count);
const uint8_t *fake_disk_read(struct fake_guest *guest, uint32_t block, uint32_t count);
void fake_disk_clear(struct fake_guest *guest, uint32_t type, uint32_t block, uint32_t count);

struct fake_packet {
    struct virtio_vsock_hdr header;
    uint8_t data[FAKE_VSOCK_BUFFER];
};

/* The guest's end of a stream, and the host's socket. */
struct fake_stream {
    int fd;
    uint32_t host_port;
    uint32_t guest_port;
    uint32_t window;
    uint32_t consumed;
};

/* Starts the device with `buffers` to receive into, and one for events. */
void fake_vsock_start(struct fake_guest *guest, size_t buffers);
void fake_vsock_add_buffers(struct fake_guest *guest, size_t count);
void fake_vsock_add_event_buffer(struct fake_guest *guest);

/* These take a packet and offer a buffer in its place. The second insists on one, of this kind. */
bool fake_vsock_receive(struct fake_guest *guest, struct fake_packet *packet);
struct fake_packet fake_vsock_expect(struct fake_guest *guest, enum virtio_vsock_op op);

/* Offers a packet. Only one may be unfinished at a time. `argument` is flags, or a size of data. */
void fake_vsock_offer(struct fake_guest *guest, const struct fake_stream *stream,
                      enum virtio_vsock_op op, uint32_t argument, const void *data);

/* The same, and waits until the device has taken it. */
void fake_vsock_send(struct fake_guest *guest, const struct fake_stream *stream,
                     enum virtio_vsock_op op, uint32_t argument, const void *data);

/* Returns the host's end, non-blocking, of a connection that the guest has yet to answer. */
int fake_vsock_dial(struct fake_guest *guest, uint32_t port);

/* Dials, and accepts with this much room. */
struct fake_stream fake_vsock_open(struct fake_guest *guest, uint32_t window);
