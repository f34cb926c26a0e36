/*
 * The socket device (virtio 1.2, section 5.10). It carries the packets of streams (vsock_stream.h),
 * taking them in turn. The guest may open streams to one port only, and those are passed on over
 * the egress channel (hutch/egress_protocol.h).
 *
 * Streams are not saved. A guest that had some is sent a transport reset when it is restored, and
 * nothing else until it has handled that, or it would reset the new streams too. The guest that was
 * saved keeps its streams and hears nothing.
 */
#pragma once

#include "vmm/virtio/device.h"
#include "vmm/virtio/vsock_stream.h"

enum {
    VSOCK_MAX_STREAMS = 1024,
    VSOCK_MAX_OUTBOUND = 768, /* of those, so that the host can always open one */
    VSOCK_MAX_REFUSALS = 128,
    VSOCK_BUCKETS = 64,
};

/* These numbers are saved. */
enum vsock_reset {
    VSOCK_RESET_NONE,
    VSOCK_RESET_OWED,
    VSOCK_RESET_POSTED,
};

/* A reset that is owed for a packet that belongs to no stream. */
struct vsock_refusal {
    uint64_t host_cid;
    uint32_t host_port;
    uint32_t guest_port;
};

struct vsock {
    struct virtio_device *device;
    const struct loop_handler *socket_handler; /* its events name a stream by its key */

    LIST_HEAD(, vsock_stream) buckets[VSOCK_BUCKETS];
    TAILQ_HEAD(, vsock_stream) line; /* streams that have a packet for the guest */
    size_t stream_count;
    uint32_t ports_used; /* saved, so that a restored guest never sees a port again */

    int egress_channel;                                        /* or -1 */
    LIST_HEAD(, vsock_stream) outbound_buckets[VSOCK_BUCKETS]; /* by the guest's port */
    size_t outbound_count;

    enum vsock_reset reset;
    uint16_t reset_index; /* the driver's index in the event queue when the reset was posted */

    size_t refusal_count;
    struct vsock_refusal refusals[VSOCK_MAX_REFUSALS];
};

/* `vsock` starts zeroed. */
void vsock_plug(struct virtio_device *device, struct vsock *vsock);

/* As devices_connect(). */
void vsock_connect(struct vsock *vsock, int fd, uint32_t port);

/* As devices_set_egress(). */
void vsock_set_egress(struct vsock *vsock, int channel);

/* For a device whose thread has ended. */
void vsock_close_streams(struct vsock *vsock);
