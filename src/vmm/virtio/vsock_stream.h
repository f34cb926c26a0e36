/*
 * One vsock connection, joined to a Unix socket on the host. This is the protocol and its flow
 * control (virtio 1.2, section 5.10.6); vsock.c carries the packets.
 *
 * Bytes for the guest stay in the socket until it has credit for them, and are then read straight
 * into its buffers. Bytes from the guest go straight to the socket. Only what that will not take is
 * kept here, at most VSOCK_WINDOW, so no stream ever makes a queue wait.
 */
#pragma once

#include <linux/virtio_vsock.h>
#include <sys/queue.h>

#include "base/buffer.h"
#include "vmm/devices/span.h"

enum {
    VSOCK_HOST_CID = 2,
    VSOCK_GUEST_CID = 3, /* in every guest: a sandbox is known by its descriptors */
    VSOCK_WINDOW = 128 * KIB,

    /*
     * What may follow a request before the guest has answered it. Linux accepts a connection as it
     * reads the request, so this saves a round trip; if it refuses, the bytes are dropped.
     */
    VSOCK_FIRST_CREDIT = 4 * KIB,
};

struct vsock_stream {
    int fd;
    uint32_t host_port;
    uint32_t guest_port;

    bool outbound;  /* the guest opened it */
    bool announced; /* the guest has been told of it, or that it is accepted */
    bool aborted;   /* the guest broke the protocol */
    bool ended;     /* one side has sent a reset; only `backlog` is left to deliver */

    /* The socket. Shutdowns are sets of enum virtio_vsock_shutdown. */
    bool readable;
    bool end_ahead; /* reading on will find the end, and no event will say so again */
    uint32_t host_shutdown;
    uint32_t host_shutdown_told;
    uint32_t guest_shutdown;
    uint32_t guest_shutdown_told;

    /* To the guest. All counts wrap. */
    uint32_t sent;
    uint32_t guest_window;
    uint32_t guest_consumed;

    /* From the guest. */
    struct buffer backlog;
    uint32_t forwarded;
    uint32_t forwarded_told;
    bool credit_asked;

    /* For vsock.c. */
    uint32_t key;
    LIST_ENTRY(vsock_stream) outbound_bucket;
    uint32_t watched_events;
    bool in_line;
    LIST_ENTRY(vsock_stream) bucket;
    TAILQ_ENTRY(vsock_stream) line;
};

/* Both take `fd`. */
struct vsock_stream *vsock_stream_new(int fd, uint32_t host_port, uint32_t guest_port);
struct vsock_stream *vsock_stream_accept(int fd, const struct virtio_vsock_hdr *request);
void vsock_stream_free(struct vsock_stream *stream);

/* Whether the guest has a socket for it, or has had one. */
bool vsock_stream_is_known(const struct vsock_stream *stream);

/* Whether all that is left is to free it. */
bool vsock_stream_is_done(const struct vsock_stream *stream);

/* The epoll events that it waits for, and their arrival. */
uint32_t vsock_stream_interest(const struct vsock_stream *stream);
void vsock_stream_notice(struct vsock_stream *stream, uint32_t events);

/* Takes a packet from the guest. `payload` is as long as the header says. */
void vsock_stream_receive(struct vsock_stream *stream, const struct virtio_vsock_hdr *header,
                          struct span payload);

/* The packet that the guest should get next; VIRTIO_VSOCK_OP_INVALID if there is none. */
enum virtio_vsock_op vsock_stream_next_op(const struct vsock_stream *stream);

/* For VIRTIO_VSOCK_OP_RW: how much the guest will take, and a read of at most that. It may be 0. */
uint32_t vsock_stream_credit(const struct vsock_stream *stream);
size_t vsock_stream_read(struct vsock_stream *stream, struct iovec *pieces, size_t count);

/* Returns the header of a packet, and counts it as sent. */
struct virtio_vsock_hdr vsock_stream_send(struct vsock_stream *stream, enum virtio_vsock_op op,
                                          uint32_t size);
