/*
 * How a guest's outbound connection reaches its gateway.
 *
 * The guest opens a vsock stream to the host's EGRESS_VSOCK_PORT. Its VMM makes a socket pair,
 * joins one end to that stream, and sends the other on the egress channel, a SOCK_SEQPACKET socket,
 * as an EGRESS_STREAM packet. The guest then writes one EGRESS_CONNECT frame (base/wire.h) and
 * reads one verdict frame. After EGRESS_ACCEPTED the stream is the connection itself, half-closes
 * included.
 *
 * The agent is only a convenience: root in the guest can write anything here, so the host decides
 * everything. Numbers are never reused, since checkpoints keep old agents alive.
 */
#pragma once

enum {
    EGRESS_VSOCK_PORT = 1025,
    EGRESS_MAX_FRAME = 1024, /* of a request or a verdict */
};

enum egress_message {
    /* From the VMM, on the channel: no fields, and one stream socket. */
    EGRESS_STREAM = 1,

    /* From the guest. Takes HOST and PORT. The connection's first bytes may follow at once. */
    EGRESS_CONNECT = 2,

    /* The verdicts. After the last two, which have REASON, the gateway closes the stream. */
    EGRESS_ACCEPTED = 3,
    EGRESS_DENIED = 4, /* by the policy */
    EGRESS_FAILED = 5, /* allowed, but not reached */
};

enum egress_tag {
    EGRESS_TAG_HOST = 1,   /* string: a name, or an address as inet_ntop() writes it */
    EGRESS_TAG_PORT = 2,   /* number */
    EGRESS_TAG_REASON = 3, /* string, for people */
};
