/* An image as an OCI archive, which a jailed hutch-export makes as it is read. */
#pragma once

#include "daemon/daemon.h"

struct exporter;

#define AUTO_EXPORTER AUTO(exporter_close)

/* Reads end with ERROR_CANCELLED when the peer of `cancel_fd`, which may be -1, closes. */
struct exporter *exporter_start(struct daemon *daemon, json_object *image, int cancel_fd,
                                struct error *err);

/* Takes a `struct exporter`. Returns 0 at the end, and only if the archive is whole. */
ssize_t exporter_read(void *context, void *data, size_t size, struct error *err);

void exporter_close(struct exporter **variable);
