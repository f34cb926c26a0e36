/*
 * A guest's RAM: one range of this process, mapped privately over a stack of layers.
 *
 * The invariant is that a page which is not private to this process equals the stack's. So a
 * checkpoint needs only the private pages. It writes them as a new layer and maps that over them,
 * which starts the tracking afresh and lets clones share them.
 */
#pragma once

#include "vmm/snapshot/pagemap.h"
#include "vmm/snapshot/plan.h"

enum {
    RAM_MAX_EXTENTS = 1024,
    RAM_MAX_FLAT_EXTENTS = 32,
    RAM_EARLY_COPY_SIZE = 16 * MIB, /* less than this is quickly copied in the pause */
};

struct ram {
    uint8_t *base;
    uint32_t pages;
    struct stack stack;
    struct pagemap pagemap;
    int watcher; /* watcher.h; may be -1 */

    /* During an early copy. */
    struct extent_table early; /* pages that are already in the next layer */
    uint8_t *aside; /* as large as the RAM; private pages wait here to be freed after the pause */

    uint64_t *freed; /* a bit for each page given up since the last checkpoint; NULL for none */
};

/* Makes a `ram` of no size. It opens the page map, so it comes before the jail. */
int ram_open(struct ram *ram, struct error *err);
void ram_close(struct ram *ram);

/* Gives it its size, once. It reads as zeros. */
int ram_reserve(struct ram *ram, uint32_t pages, struct error *err);

/* Maps a manifest's memory, which must have that size. Takes the `layer_fds` that it uses. */
int ram_load(struct ram *ram, const struct manifest *manifest, int *layer_fds, struct error *err);

/* Gives whole pages back to the host, and leaves them out of checkpoints until they are written. */
void ram_release(struct ram *ram, void *start, size_t size);

int ram_private_size(const struct ram *ram, uint64_t *size, struct error *err);

/*
 * Shortens a checkpoint's pause by copying to its layer while the guest still runs, if much has
 * changed and the host has a watcher. ram_write_layer() then copies only what has changed again.
 * Whatever the outcome, call the second function once the checkpoint is over and the guest runs.
 */
int ram_begin_early_copy(struct ram *ram, int writer, struct error *err);
void ram_end_early_copy(struct ram *ram);

/*
 * A checkpoint takes two steps, and nothing may touch the memory until both are done. The first
 * writes the layer `id` to its file and describes the memory in the manifest. It may fail, and
 * the second may be left out, with no harm done. The caller frees the plan. A `flat` layer holds
 * all of the memory, in few extents: it is slow to write and quick to restore.
 */
int ram_write_layer(const struct ram *ram, const struct id *id, int writer, bool flat,
                    struct memory_plan *plan, struct manifest *manifest, struct error *err);

/* Takes `reader`, the same file. If this fails, the memory is lost. */
int ram_adopt_layer(struct ram *ram, const struct id *id, int reader,
                    const struct memory_plan *plan, struct error *err);
