/* Joining two sockets, in a fiber. */
#pragma once

#include "base/stream.h"

/* Carries bytes both ways, and each side's half-close, until both directions have ended. */
void splice_streams(struct stream *one, struct stream *other);
