/* Finding the server's name in the first bytes of a connection, if they are a TLS ClientHello. */
#pragma once

#include "base/buffer.h"
#include "egress/host.h"

enum {
    HELLO_MAX_SIZE = 32 * KIB
};

enum hello_kind {
    HELLO_INCOMPLETE, /* there is no telling yet */
    HELLO_NOT_TLS,
    HELLO_MALFORMED, /* TLS, but too long, or not a hello with at most one valid name */
    HELLO_UNNAMED,
    HELLO_NAMED,
};

/* `input` is all that has come. `name` is set for HELLO_NAMED. */
enum hello_kind hello_parse(struct bytes input, struct egress_host *name);
