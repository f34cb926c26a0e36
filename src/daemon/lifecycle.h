/*
 * All that can be done to a sandbox as a whole. Each is built from the one way to save a machine
 * and the one way to start one. Each call waits its turn for the sandbox.
 */
#pragma once

#include "daemon/sandbox.h"

/* A hidden checkpoint, held and not synced. With `flush` the guest first writes its files out. */
struct checkpoint *sandbox_snapshot(struct sandbox *sandbox, bool flush, struct error *err);

/* Puts memory and disk back as they were, under the same id. On failure nothing has changed. */
int sandbox_rollback(struct sandbox *sandbox, struct checkpoint *checkpoint, struct error *err);

/*
 * A held, scratch sandbox of `like`'s owner, for the daemon's own use. With `disk_only` it is a
 * fresh kernel and agent over the checkpoint's files. End it with sandbox_destroy().
 */
struct sandbox *sandbox_create_scratch(struct sandbox *like, struct checkpoint *checkpoint,
                                       bool disk_only, struct error *err);

/* Works in every state. The caller still releases its reference. */
int sandbox_destroy(struct sandbox *sandbox, struct error *err);
