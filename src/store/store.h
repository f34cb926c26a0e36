/*
 * All that the daemon keeps on disk: checkpoints with their layers, images, the folder of each
 * machine, and the catalog. docs/formats.md gives the layout.
 *
 * Call these from fibers. Slow work runs on other threads, so a call that takes an error may wait,
 * and no other does. Lookups are answered from memory.
 *
 * A checkpoint lives while it is kept, held, or needed by a stored sandbox. A layer lives while a
 * checkpoint names it. The rest is collected in the background.
 *
 * JSON that is passed in is copied. A put or a keep that fails changes nothing. A removal that
 * fails has happened all the same, and reaches the disk when that works again.
 */
#pragma once

#include <sys/queue.h>
#include <sys/types.h>

#include "base/json.h"
#include "base/owner.h"
#include "base/stream.h"
#include "format/manifest.h"

enum {
    NAME_SIZE = 64
};

struct store;

/* Callers read these fields and change none. */
struct checkpoint {
    struct id id;
    char name[NAME_SIZE]; /* "" for none */
    owner_id owner;
    struct id parent;  /* the nearest kept ancestor, if any; relinked when that is removed */
    struct id sandbox; /* that it was taken of, if any */
    int64_t created_ms;
    struct shape shape;
    char image_digest[DIGEST_TEXT_SIZE];
    char kernel_digest[DIGEST_TEXT_SIZE];
    uint32_t agent_version;
    char cpu[128];
    bool has_memory;       /* false if it is only a disk */
    bool kept;             /* users see it, and it stays until they remove it */
    bool durable;          /* hashed and synced */
    uint64_t added_memory; /* the space that the layers which it brought take */
    uint64_t added_disk;
    json_object *details; /* the daemon's own; stored as it is */
    TAILQ_ENTRY(checkpoint) link;
};

TAILQ_HEAD(checkpoint_list, checkpoint);

/*
 * Opens or makes the state folder, which the caller has locked, and clears what a crash left. After
 * a reboot of the host, checkpoints that were not durable are dropped. `share_dir` holds the images
 * that ship with Hutch.
 */
struct store *store_open(const char *state_dir, const char *share_dir, struct error *err);

/*
 * Waits for pending writes, and makes durable what sandboxes and records rest on. It frees all
 * checkpoints, held or not, so no fiber may use the store or release one afterwards.
 */
void store_close(struct store *store);

/* ---- Checkpoints */

/* All of them, oldest first. Do not wait while walking it. */
struct checkpoint_list *store_checkpoints(struct store *store);
struct checkpoint *store_checkpoint(struct store *store, const struct id *id);

/* Both take NULL. */
struct checkpoint *checkpoint_hold(struct checkpoint *checkpoint);
void checkpoint_release(struct checkpoint **checkpoint);
#define AUTO_CHECKPOINT AUTO(checkpoint_release)

/*
 * Hashes and syncs all that the checkpoint needs. A checkpoint that a stored sandbox has rested on
 * for a while gets this in the background.
 */
int store_make_durable(struct store *store, struct checkpoint *checkpoint, struct error *err);

/* Makes it durable and then kept. `name` may be NULL; one that its owner uses is ERROR_EXISTS. */
int store_keep(struct store *store, struct checkpoint *checkpoint, const char *name,
               struct error *err);

/* It is no longer kept, and its name is free. What rests on it goes on working. */
int store_forget(struct store *store, struct checkpoint *checkpoint, struct error *err);

/* ---- Machines. Each VMM has a folder, for the layers that it has not yet published. */

/* "STATE/machines/ID/name", or the folder itself for NULL. The caller frees it. */
char *store_machine_path(struct store *store, const struct id *machine, const char *name);
int store_machine_create(struct store *store, const struct id *machine, struct error *err);

/* Removes the folder in the background. Its VMM must have been killed. */
void store_machine_remove(struct store *store, const struct id *machine);

/* The folders that exist. The caller frees the array. */
int store_machines(struct store *store, struct id **machines, size_t *count, struct error *err);

/* The descriptors that VMM_BOOT and VMM_RESTORE take. The caller closes them. */
struct start_files {
    int image;
    uint64_t image_size;
    struct id top_id;
    int top_writer;
    int top_reader;
    int manifest;
    int layers[MANIFEST_MAX_LAYERS];
    size_t layer_count;
};

/*
 * Opens what a machine needs to start from `base`, or from a blank disk if that is NULL. With
 * `disk_only` the memory is left out. A layer is verified on its first use since the store was
 * opened; damage is ERROR_CORRUPT, and names the layer. On failure nothing is left open.
 */
int store_open_start(struct store *store, const struct id *machine, const char *image_digest,
                     struct checkpoint *base, bool disk_only, struct start_files *files,
                     struct error *err);
void start_files_close(struct start_files *files);

/* The descriptors that VMM_SAVE takes. */
struct save_files {
    struct id memory_id;
    struct id top_id;
    int manifest;
    int memory_writer;
    int memory_reader;
    int top_writer;
    int top_reader;
    int64_t begun_ns; /* the store's own */
};

/* What a new checkpoint is of. */
struct save_origin {
    struct id machine;
    struct checkpoint *base; /* the machine's last; NULL if it booted from a blank disk */
    struct id parent;
    struct id sandbox;
    owner_id owner;
    struct shape shape;
    const char *image_digest;
    const char *kernel_digest;
    uint32_t agent_version;
    json_object *details;
};

/* Call store_finish_save() after it, or store_cancel_save() if the VMM failed or died. */
int store_begin_save(struct store *store, const struct id *machine, struct save_files *files,
                     struct error *err);
void store_cancel_save(struct store *store, const struct id *machine, struct save_files *files);

/*
 * Closes `files`, checks what the VMM wrote, and publishes it as a held checkpoint that is neither
 * durable nor kept. The manifest may name only the base's layers and those in the machine's folder.
 * Layers stay in that folder until a stored sandbox rests on a checkpoint that came after them, so
 * a failure or a crash here loses nothing: the next save publishes them.
 */
struct checkpoint *store_finish_save(struct store *store, const struct save_origin *origin,
                                     struct save_files *files, struct error *err);

/* Publishes the disk of a machine whose VMM is dead, as a held checkpoint without memory. */
struct checkpoint *store_salvage_disk(struct store *store, const struct save_origin *origin,
                                      struct error *err);

/* ---- Sandboxes */

struct stored_sandbox {
    struct id id;
    struct id machine;       /* if it has one */
    struct checkpoint *base; /* held by the store; NULL only if all was lost */
    bool base_is_older;      /* a power cut took its last base, and this is the last durable one */
    json_object *details;
};

/*
 * Adds or replaces a sandbox's row. Once this returns, the row survives the daemon, and with
 * `durable` a power cut. Until `base` is durable, the row also holds its nearest durable ancestor.
 */
int store_sandbox_put(struct store *store, const struct stored_sandbox *sandbox, bool durable,
                      struct error *err);

/* Works on a full disk. */
int store_sandbox_delete(struct store *store, const struct id *id, struct error *err);

/* Calls `visit`, which must not wait, for each. */
void store_sandboxes_each(struct store *store, void (*visit)(const struct stored_sandbox *, void *),
                          void *context);

/* ---- Records: small JSON objects of some kind, such as pools and idempotency keys */

struct record {
    const char *kind;
    owner_id owner;
    const char *key;
    json_object *value;
    struct checkpoint *checkpoint; /* if set, it is held for as long as the record lasts */
    int64_t expires_ms;            /* wall time; 0 for never */
};

/* The record survives the daemon at once, and a power cut soon. The kind "sandbox" is taken. */
int store_record_put(struct store *store, const struct record *record, struct error *err);

/* Borrowed until the next wait. NULL if there is none. */
const struct record *store_record(struct store *store, const char *kind, owner_id owner,
                                  const char *key);
int store_record_delete(struct store *store, const char *kind, owner_id owner, const char *key,
                        struct error *err);
void store_records_each(struct store *store, const char *kind,
                        void (*visit)(const struct record *, void *), void *context);
