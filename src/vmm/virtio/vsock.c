#include "vmm/virtio/vsock.h"

#include <sys/socket.h>

#include "base/fd.h"
#include "base/unix.h"
#include "base/wire.h"
#include "hutch/egress_protocol.h"

enum {
    QUEUE_RECEIVE, /* from the guest's point of view */
    QUEUE_TRANSMIT,
    QUEUE_EVENT,
    QUEUE_COUNT,
};

enum {
    VSOCK_QUEUE_SIZE = 256,
    FIRST_HOST_PORT = 1 << 30,
    HOST_PORT_COUNT = 1 << 30,

    /* A stream's turn is one read, into this much. Linux offers buffers of about 4 KiB. */
    TURN_MAX_SIZE = 64 * KIB,
    TURN_MAX_BUFFERS = 32,
};

enum vsock_tag {
    TAG_PORTS_USED = 1,
    TAG_RESET = 2,
    TAG_RESET_INDEX = 3,
};

/* A buffer from the receive queue. */
struct envelope {
    struct chain chain;
    struct span header;
    struct span payload;
};

/* ---- The table of streams */

/* A stream that the host opened has its port as its key. Any other has a port that is not in use.
 */
static struct vsock_stream *find_stream(struct vsock *vsock, uint32_t key)
{
    struct vsock_stream *stream;

    LIST_FOREACH (stream, &vsock->buckets[key % VSOCK_BUCKETS], bucket)
        if (stream->key == key)
            return stream;
    return NULL;
}

static struct vsock_stream *find_outbound(struct vsock *vsock, uint32_t guest_port)
{
    struct vsock_stream *stream;

    LIST_FOREACH (stream, &vsock->outbound_buckets[guest_port % VSOCK_BUCKETS], outbound_bucket)
        if (stream->guest_port == guest_port && !stream->ended)
            return stream;
    return NULL;
}

static void leave_line(struct vsock *vsock, struct vsock_stream *stream)
{
    if (stream->in_line)
        TAILQ_REMOVE(&vsock->line, stream, line);
    stream->in_line = false;
}

/* Closing would not end the watch while the process that sent the socket still has it open. */
static void remove_stream(struct vsock *vsock, struct vsock_stream *stream)
{
    loop_watch(vsock->socket_handler, EPOLL_CTL_DEL, stream->fd, 0, 0);
    leave_line(vsock, stream);
    LIST_REMOVE(stream, bucket);
    vsock->stream_count--;
    if (stream->outbound) {
        LIST_REMOVE(stream, outbound_bucket);
        vsock->outbound_count--;
    }
    vsock_stream_free(stream);
}

static bool update_watch(struct vsock *vsock, struct vsock_stream *stream)
{
    uint32_t before = stream->watched_events;

    stream->watched_events = vsock_stream_interest(stream);
    return stream->watched_events == before ||
           loop_watch(vsock->socket_handler, before ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, stream->fd,
                      stream->watched_events, stream->key);
}

/* Follows up on any change to a stream, which may free it. */
static void settle(struct vsock *vsock, struct vsock_stream *stream)
{
    if (vsock_stream_is_done(stream) || !update_watch(vsock, stream)) {
        remove_stream(vsock, stream);
    } else if (vsock_stream_next_op(stream) == VIRTIO_VSOCK_OP_INVALID) {
        leave_line(vsock, stream);
    } else if (!stream->in_line) {
        TAILQ_INSERT_TAIL(&vsock->line, stream, line);
        stream->in_line = true;
    }
}

static void remove_streams(struct vsock *vsock, bool unannounced_too)
{
    for (size_t i = 0; i < VSOCK_BUCKETS; i++) {
        for (struct vsock_stream *stream = LIST_FIRST(&vsock->buckets[i]), *next; stream;
             stream = next) {
            next = LIST_NEXT(stream, bucket);
            if (vsock_stream_is_known(stream) || unannounced_too)
                remove_stream(vsock, stream);
        }
    }
}

void vsock_close_streams(struct vsock *vsock)
{
    remove_streams(vsock, true);
    fd_close(&vsock->egress_channel);
}

static uint32_t choose_host_port(struct vsock *vsock)
{
    for (;;) {
        uint32_t port = FIRST_HOST_PORT + vsock->ports_used++ % HOST_PORT_COUNT;

        if (!find_stream(vsock, port))
            return port;
    }
}

static void add_stream(struct vsock *vsock, struct vsock_stream *stream)
{
    stream->key = stream->outbound ? choose_host_port(vsock) : stream->host_port;
    LIST_INSERT_HEAD(&vsock->buckets[stream->key % VSOCK_BUCKETS], stream, bucket);
    vsock->stream_count++;
    if (stream->outbound) {
        LIST_INSERT_HEAD(&vsock->outbound_buckets[stream->guest_port % VSOCK_BUCKETS], stream,
                         outbound_bucket);
        vsock->outbound_count++;
    }
    settle(vsock, stream);
}

/* The request is sent from the caller's thread, which saves waking another. */
void vsock_connect(struct vsock *vsock, int fd, uint32_t port)
{
    LOCKED(&vsock->device->lock);

    if (vsock->stream_count == VSOCK_MAX_STREAMS || virtio_is_broken(vsock->device)) {
        virtio_complain(vsock->device, "a connection was refused, as too many are open");
        fd_close(&fd);
        return;
    }
    add_stream(vsock, vsock_stream_new(fd, choose_host_port(vsock), port));
    virtio_run(vsock->device);
}

void vsock_set_egress(struct vsock *vsock, int channel)
{
    LOCKED(&vsock->device->lock);

    fd_close(&vsock->egress_channel);
    vsock->egress_channel = channel;
}

static void on_socket_event(void *context, uint32_t key, uint32_t events)
{
    struct vsock *vsock = context;
    LOCKED(&vsock->device->lock);
    struct vsock_stream *stream = find_stream(vsock, key);

    if (!stream)
        return;
    vsock_stream_notice(stream, events);
    settle(vsock, stream);
    virtio_run(vsock->device);
}

/* ---- Packets from the guest */

static bool is_stream_packet(const struct virtio_vsock_hdr *header)
{
    return header->dst_cid == VSOCK_HOST_CID && header->type == VIRTIO_VSOCK_TYPE_STREAM;
}

/* A channel that is full refuses the guest, and never makes the device wait. */
static bool accept_outbound(struct vsock *vsock, const struct virtio_vsock_hdr *header)
{
    AUTO_FD int ours = -1;
    AUTO_FD int theirs = -1;
    struct error ignored;

    if (header->op != VIRTIO_VSOCK_OP_REQUEST || !is_stream_packet(header) ||
        header->dst_port != EGRESS_VSOCK_PORT || vsock->egress_channel < 0 ||
        vsock->outbound_count == VSOCK_MAX_OUTBOUND || vsock->stream_count == VSOCK_MAX_STREAMS ||
        find_outbound(vsock, header->src_port) ||
        unix_pair(SOCK_STREAM, &ours, &theirs, &ignored) < 0 ||
        packet_send(vsock->egress_channel, EGRESS_STREAM, (struct bytes){0}, &theirs, 1, 0,
                    &ignored) < 0)
        return false;
    add_stream(vsock, vsock_stream_accept(fd_take(&ours), header));
    return true;
}

/*
 * Refuses a packet that belongs to no stream. Past the limit it goes unanswered: waiting for room
 * instead could deadlock with the driver.
 */
static void receive_stray(struct vsock *vsock, const struct virtio_vsock_hdr *header)
{
    if (header->op != VIRTIO_VSOCK_OP_RST && vsock->refusal_count < VSOCK_MAX_REFUSALS)
        vsock->refusals[vsock->refusal_count++] =
            (struct vsock_refusal){header->dst_cid, header->dst_port, header->src_port};
}

static struct vsock_stream *find_addressee(struct vsock *vsock,
                                           const struct virtio_vsock_hdr *header)
{
    struct vsock_stream *stream = header->dst_port == EGRESS_VSOCK_PORT
                                      ? find_outbound(vsock, header->src_port)
                                      : find_stream(vsock, header->dst_port);

    if (!is_stream_packet(header) || !stream || stream->host_port != header->dst_port ||
        stream->guest_port != header->src_port || !vsock_stream_is_known(stream) || stream->ended)
        return NULL;
    return stream;
}

static void receive_packets(struct vsock *vsock, struct virtqueue *queue)
{
    for (struct chain chain; virtqueue_pop(queue, &chain);) {
        struct virtio_vsock_hdr header;

        if (!span_get(&chain.readable, &header, sizeof(header)) ||
            header.len > chain.readable.size) {
            virtqueue_fail(queue, "a packet is cut short");
            return;
        }
        struct vsock_stream *stream = find_addressee(vsock, &header);
        if (stream) {
            vsock_stream_receive(stream, &header, span_take(&chain.readable, header.len));
            settle(vsock, stream);
        } else if (!accept_outbound(vsock, &header)) {
            receive_stray(vsock, &header);
        }
        virtqueue_push(queue, &chain, 0);
    }
}

/* ---- Packets for the guest. The send functions return false if it has no buffer for one. */

static bool take_envelope(struct virtqueue *queue, struct envelope *envelope)
{
    if (!virtqueue_pop(queue, &envelope->chain))
        return false;
    envelope->payload = envelope->chain.writable;
    envelope->header = span_take(&envelope->payload, sizeof(struct virtio_vsock_hdr));
    return envelope->payload.size > 0 || virtqueue_fail(queue, "a receive buffer is too small");
}

static void post_envelope(struct virtqueue *queue, struct envelope *envelope,
                          struct virtio_vsock_hdr header)
{
    span_put(&envelope->header, &header, sizeof(header));
    virtqueue_push(queue, &envelope->chain, sizeof(header) + header.len);
}

static bool send_data(struct virtqueue *queue, struct vsock_stream *stream)
{
    struct envelope envelopes[TURN_MAX_BUFFERS];
    struct iovec pieces[VSOCK_QUEUE_SIZE];
    size_t piece_count = 0;
    size_t count = 0;
    size_t wanted = MIN(vsock_stream_credit(stream), TURN_MAX_SIZE);

    for (; wanted > 0 && count < TURN_MAX_BUFFERS && take_envelope(queue, &envelopes[count]);
         count++) {
        struct span *payload = &envelopes[count].payload;

        payload->size = MIN(payload->size, wanted);
        wanted -= payload->size;
        piece_count += span_list(*payload, pieces + piece_count);
    }
    if (count == 0)
        return false;

    size_t left = vsock_stream_read(stream, pieces, piece_count);
    for (size_t i = 0; i < count && left > 0; i++) {
        size_t size = MIN(left, envelopes[i].payload.size);

        post_envelope(queue, &envelopes[i], vsock_stream_send(stream, VIRTIO_VSOCK_OP_RW, size));
        left -= size;
    }
    virtqueue_rewind(queue);
    return true;
}

static bool send_next(struct virtqueue *queue, struct vsock_stream *stream)
{
    enum virtio_vsock_op op = vsock_stream_next_op(stream);
    struct envelope envelope;

    if (op == VIRTIO_VSOCK_OP_RW)
        return send_data(queue, stream);
    if (!take_envelope(queue, &envelope))
        return false;
    post_envelope(queue, &envelope, vsock_stream_send(stream, op, 0));
    return true;
}

static void send_packets(struct vsock *vsock, struct virtqueue *queue)
{
    for (struct envelope envelope; vsock->refusal_count > 0 && take_envelope(queue, &envelope);) {
        const struct vsock_refusal *refusal = &vsock->refusals[--vsock->refusal_count];

        post_envelope(queue, &envelope,
                      (struct virtio_vsock_hdr){
                          .src_cid = refusal->host_cid,
                          .dst_cid = VSOCK_GUEST_CID,
                          .src_port = refusal->host_port,
                          .dst_port = refusal->guest_port,
                          .type = VIRTIO_VSOCK_TYPE_STREAM,
                          .op = VIRTIO_VSOCK_OP_RST,
                      });
    }
    for (struct vsock_stream *stream;
         (stream = TAILQ_FIRST(&vsock->line)) && send_next(queue, stream);) {
        leave_line(vsock, stream);
        settle(vsock, stream);
    }
}

/* ---- The transport reset */

static void post_reset(struct vsock *vsock, struct virtqueue *queue)
{
    const struct virtio_vsock_event event = {VIRTIO_VSOCK_EVENT_TRANSPORT_RESET};
    struct chain chain;

    if (!virtqueue_pop(queue, &chain))
        return;
    if (!span_put(&chain.writable, &event, sizeof(event))) {
        virtqueue_fail(queue, "an event buffer is too small");
        return;
    }
    vsock->reset = VSOCK_RESET_POSTED;
    vsock->reset_index = virtqueue_driver_index(queue);
    virtqueue_push(queue, &chain, sizeof(event));
}

/* The driver offers the event's buffer again once it has reset its sockets. */
static void advance_reset(struct vsock *vsock, struct virtqueue *queue)
{
    if (vsock->reset == VSOCK_RESET_OWED)
        post_reset(vsock, queue);
    if (vsock->reset == VSOCK_RESET_POSTED && queue->ready &&
        virtqueue_driver_moved(queue, vsock->reset_index))
        vsock->reset = VSOCK_RESET_NONE;
}

/* ---- The device */

static void work(struct virtio_device *device)
{
    struct vsock *vsock = device->context;

    receive_packets(vsock, &device->queues[QUEUE_TRANSMIT]);
    advance_reset(vsock, &device->queues[QUEUE_EVENT]);
    if (vsock->reset == VSOCK_RESET_NONE)
        send_packets(vsock, &device->queues[QUEUE_RECEIVE]);
}

/* A driver begins with a reset, which streams that are waiting for it must survive. */
static void stop(struct virtio_device *device)
{
    struct vsock *vsock = device->context;

    remove_streams(vsock, virtio_is_broken(device));
    vsock->refusal_count = 0;
    vsock->reset = VSOCK_RESET_NONE;
}

static bool guest_has_sockets(const struct vsock *vsock)
{
    const struct vsock_stream *stream;

    for (size_t i = 0; i < VSOCK_BUCKETS; i++)
        LIST_FOREACH (stream, &vsock->buckets[i], bucket)
            if (vsock_stream_is_known(stream) && !stream->ended)
                return true;
    return vsock->refusal_count > 0;
}

static void save(struct virtio_device *device, struct buffer *record)
{
    const struct vsock *vsock = device->context;
    bool owed = vsock->reset == VSOCK_RESET_NONE && guest_has_sockets(vsock);

    wire_put_u64(record, TAG_PORTS_USED, vsock->ports_used);
    wire_put_u64(record, TAG_RESET, owed ? VSOCK_RESET_OWED : vsock->reset);
    wire_put_u64(record, TAG_RESET_INDEX, vsock->reset_index);
}

static bool restore(struct virtio_device *device, struct bytes record)
{
    struct vsock *vsock = device->context;
    uint64_t ports_used = wire_u64(record, TAG_PORTS_USED, UINT64_MAX);
    uint64_t reset = wire_u64(record, TAG_RESET, UINT64_MAX);
    uint64_t reset_index = wire_u64(record, TAG_RESET_INDEX, UINT64_MAX);

    if (ports_used > UINT32_MAX || reset > VSOCK_RESET_POSTED || reset_index > UINT16_MAX)
        return false;
    vsock->ports_used = ports_used;
    vsock->reset = reset;
    vsock->reset_index = reset_index;
    return true;
}

void vsock_plug(struct virtio_device *device, struct vsock *vsock)
{
    static const struct virtio_kind kind = {
        .name = "vsock",
        .id = VIRTIO_ID_VSOCK,
        .queue_count = QUEUE_COUNT,
        .queue_size = VSOCK_QUEUE_SIZE,
        .quiet_queues = 1 << QUEUE_TRANSMIT,
        .work = work,
        .stop = stop,
        .save = save,
        .restore = restore,
    };
    const struct virtio_vsock_config config = {.guest_cid = VSOCK_GUEST_CID};

    vsock->device = device;
    vsock->egress_channel = -1;
    vsock->socket_handler = loop_add_handler(device->wiring.loop, on_socket_event, vsock);
    TAILQ_INIT(&vsock->line);
    virtio_plug(device, &kind, vsock, (struct bytes){(const uint8_t *)&config, sizeof(config)});
}
