/*
 * The folder of a machine. Its layers are named TIME-ID.memory and TIME-ID.disk, where TIME is the
 * host's monotonic clock, which a VMM never outlives; so they sort oldest first. The disk layer
 * made for a save has a later time than that save.
 */
#pragma once

#include "store/blob.h"

enum {
    WORKDIR_PATH_SIZE = 80
};

struct workdir_layer {
    char path[WORKDIR_PATH_SIZE]; /* below STATE/machines */
    struct id id;
    enum blob_kind kind;
    int64_t made_ns;
};

struct workdir_layers {
    struct workdir_layer *layers; /* oldest first */
    size_t count;
};

#define AUTO_WORKDIR_LAYERS AUTO(workdir_layers_free)

struct workdir_layer workdir_layer_of(const struct id *machine, const struct id *id,
                                      enum blob_kind kind, int64_t made_ns);

/* These three block. */
int workdir_create_layer(struct store *store, const struct workdir_layer *layer, int *writer,
                         int *reader, struct error *err);
int workdir_list(struct store *store, const struct id *machine, struct workdir_layers *list,
                 struct error *err);

/* Gives the layer's content to the blob, as a file that nobody can write to any more. */
int workdir_seal(const struct workdir_layer *layer, const struct shape *shape,
                 const struct blob *blob, struct error *err);

void workdir_layers_free(struct workdir_layers *list);

/* Has the layers that were made up to this time removed in the background. */
void workdir_drop_layers(struct store *store, const struct id *machine, int64_t until_ns);

/* The removals that were asked for so far. The second call carries them out, and frees them. */
void workdir_take_sweeps(struct store *store, struct sweep_list *sweeps);
void workdir_sweep(struct store *store, struct sweep_list *sweeps, bool catalog_is_synced);
void workdir_free_sweeps(struct sweep_list *sweeps);
