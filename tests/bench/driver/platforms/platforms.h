/* The platforms that are compared. Each lasts as long as the driver. */
#pragma once

#include "../box.h"
#include "client/client.h"

/* Hutch, through its API. */
struct hutch {
    struct platform platform;
    struct client client;
    const char *state_folder;
    const char *image; /* and the name of its pool */
};

struct hutch *hutch_open(const char *socket_path, const char *state_folder);

/* The daemon's client, with a fresh deadline. */
struct client *hutch_client(struct hutch *hutch);
const char *hutch_id(const struct box *box);

/* Zero and NULL ask for the defaults. */
struct box *hutch_create(struct hutch *hutch, uint32_t memory_mib, const char *checkpoint,
                         struct error *err);

/* These are about the pool of its image. */
int hutch_resize_pool(struct hutch *hutch, size_t size, struct error *err);
int hutch_count_hits(struct hutch *hutch, int64_t *hits, struct error *err);

/* How many VMMs the daemon starts ahead of time. It must have no sandboxes, and empty pools. */
int hutch_count_spares(struct hutch *hutch, size_t *count, struct error *err);

/*
 * Boots Firecracker's template, with the kernel options and the number of spare processes that
 * Hutch has. `folder` holds firecracker, jailer and jail/, the files that each jail gets.
 */
struct platform *firecracker_open(const char *folder, struct hutch *hutch, struct error *err);

/*
 * An OCI runtime, from {name, stride, command}. The command lacks only the container's name, and
 * its bundle runs the timed command: a container runs no other.
 */
struct platform *container_open(json_object *description);
