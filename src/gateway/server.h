/* The gateway's life: it serves the daemon's requests and the guest's streams until the VMM ends.
 */
#pragma once

enum {
    /* Streams past the limit on connections that may be waiting for their verdict. */
    GATEWAY_MAX_WAITING = 64
};

/* Call it in a fiber, with the descriptors of hutch/gateway_protocol.h. */
void gateway_serve(void);
