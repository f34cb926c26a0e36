/*
 * One side of a connection: the socket to the guest, or to the server. Its `stream` carries plain
 * text, whether or not TLS has been started beneath it. One fiber may read while another writes.
 */
#pragma once

#include <openssl/types.h>

#include "base/fiber.h"
#include "base/stream.h"

struct leg {
    struct stream stream;
    struct stream_layer layer;
    struct stream in, out; /* the socket, with a deadline for each way; `in` owns it */
    SSL *tls;              /* set once its handshake has succeeded */

    bool is_metered; /* it counts against the limit on bandwidth */
    uint64_t bytes_read, bytes_written;
    unsigned reads;

    bool is_cut;
    struct fiber_signal was_cut;
};

/* Takes over `fd`, which may be -1. The leg must not move afterwards. */
void leg_open(struct leg *leg, int fd);
void leg_close(struct leg *leg);

/* Takes over `tls`, and shakes hands. What the stream has buffered is the start of the handshake.
 */
int leg_start_tls(struct leg *leg, SSL *tls, struct error *err);

/* Waits until one of the two has input, has ended or has failed, and returns that one. */
struct leg *leg_await_either(struct leg *first, struct leg *second);

/* Tells the peer that no more is coming. */
void leg_finish(struct leg *leg);

/* Finishes, and reads on for a moment, so that a peer that is still sending gets our last words. */
void leg_linger(struct leg *leg);

/* Ends all reads and writes, present and to come. It does not wait. */
void leg_cut(struct leg *leg);
