/*
 * The DNS stub (RFC 1035). It asks nobody, so no query leaves the guest. Every host name has one
 * synthetic IPv4 address and no other record; the host chooses the real family when it connects.
 */
#pragma once

#include "base/buffer.h"

/* Appends the reply, which fits in 512 bytes. Appends nothing if the message is not a query. */
void stub_answer(struct bytes query, struct buffer *reply);
