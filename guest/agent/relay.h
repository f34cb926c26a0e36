/* Joins a stream to the host with a socket in the guest, in constant memory and with half-close. */
#pragma once

#include "base/stream.h"

/*
 * Returns when both directions have ended, or false as soon as either end breaks. What `host` has
 * buffered goes first. It closes neither.
 */
bool relay_sockets(struct stream *host, int guest_fd);
