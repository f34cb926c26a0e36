/* Checkpoints as the rest of src/store sees them. */
#pragma once

#include "store/blob.h"

enum {
    /* Where each is among a checkpoint's blobs. The layers are in the manifest's order. */
    AT_MANIFEST,
    AT_IMAGE,
    AT_LAYERS,
    CHECKPOINT_MAX_BLOBS = AT_LAYERS + MANIFEST_MAX_LAYERS,
};

/* Held blobs. A zeroed set is empty, and an entry may be NULL while it is being put together. */
struct blob_set {
    struct blob *blobs[CHECKPOINT_MAX_BLOBS];
    size_t count;
    uint64_t stored_bytes[CHECKPOINT_MAX_BLOBS]; /* of layers, once the manifest is written */
};

#define AUTO_BLOB_SET AUTO(blob_set_release)

struct stored_checkpoint {
    struct checkpoint public;
    struct store *store;
    size_t references; /* being kept counts as one */
    int64_t position;  /* orders them by age, whatever the clock did */
    struct blob_set set;

    /* Until it is durable, it holds the ancestor that stands in for it after a power cut. */
    struct checkpoint *fallback;
    struct id base;

    /* It contains all that this machine wrote to the files that it got before this time. */
    struct id machine;
    int64_t saved_ns;

    struct fiber_lock keep_lock;
};

static inline struct stored_checkpoint *stored(const struct checkpoint *checkpoint)
{
    return (struct stored_checkpoint *)checkpoint;
}

/* Starts a set with the image and a new manifest. `source` is as for blob_get_image(). */
int blob_set_start(struct blob_set *set, struct store *store, const char *image_digest,
                   const struct blob *source, struct error *err);

/* Adds the manifest's layers. */
void blob_set_add_layers(struct blob_set *set, struct store *store,
                         const struct manifest *manifest);
bool blob_set_has(const struct blob_set *set, const struct blob *blob);

/* Where the blob is that a checkpoint's `index`th parcel (parcels.h) holds. */
size_t blob_set_place_of_parcel(const struct blob_set *set, size_t index);

/* Checks the manifest against the layers' files, and writes it as the set's own. It blocks. */
int blob_set_write_manifest(struct blob_set *set, const struct manifest *manifest,
                            struct error *err);

/* It blocks. */
int blob_set_read_manifest(const struct blob_set *set, struct manifest *manifest,
                           struct error *err);

/* Calls blob_verify() on each, but not on memory layers if `disk_only`. */
int blob_set_verify(const struct blob_set *set, bool disk_only, struct error *err);
void blob_set_release(struct blob_set *set);

/* Makes a held checkpoint of files that are all in place. It takes over the set. */
struct checkpoint *stored_publish(struct store *store, const struct save_origin *origin,
                                  int64_t saved_ns, const struct manifest *manifest,
                                  struct blob_set *set);

/* Each loaded checkpoint is held until stored_finish_loading(). */
int stored_load(struct store *store, bool rebooted, struct error *err);
void stored_finish_loading(struct store *store);
void stored_free(struct store *store);
