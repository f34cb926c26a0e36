/* Taking what a VMM saved, none of which is trusted. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"
#include "store/checkpoint.h"
#include "store/work.h"
#include "store/workdir.h"

enum {
    /* Reading this much from memory costs the loop less than handing it to a thread does. */
    SMALL_MANIFEST_SIZE = 128 * KIB,

    /* The most that all of a manifest but the disk's table can take. */
    LARGEST_BUT_FOR_DISK = 2 * MANIFEST_MAX_STATE_SIZE,
};

struct save {
    struct store *store;
    const struct id *machine;
    struct save_files *files;

    const struct save_origin *origin;
    uint64_t manifest_size;
    struct manifest *manifest;
    struct blob_set *set;
    bool is_inherited[CHECKPOINT_MAX_BLOBS]; /* the base has it */
    bool is_sealed[CHECKPOINT_MAX_BLOBS];    /* an earlier save published it */
};

static struct workdir_layer memory_layer(const struct save *save)
{
    return workdir_layer_of(save->machine, &save->files->memory_id, BLOB_MEMORY,
                            save->files->begun_ns);
}

static struct workdir_layer top_layer(const struct save *save)
{
    return workdir_layer_of(save->machine, &save->files->top_id, BLOB_DISK,
                            save->files->begun_ns + 1);
}

static void close_files(struct save_files *files)
{
    fd_close(&files->manifest);
    fd_close(&files->memory_writer);
    fd_close(&files->memory_reader);
    fd_close(&files->top_writer);
    fd_close(&files->top_reader);
}

static int create_files(void *argument, struct error *err)
{
    const struct save *save = argument;
    struct save_files *files = save->files;
    struct workdir_layer memory = memory_layer(save);
    struct workdir_layer top = top_layer(save);

    files->manifest = memfd_create("manifest", MFD_CLOEXEC);
    if (files->manifest < 0)
        return error_errno(err, "making a manifest");
    if (workdir_create_layer(save->store, &memory, &files->memory_writer, &files->memory_reader,
                             err) < 0)
        return -1;
    return workdir_create_layer(save->store, &top, &files->top_writer, &files->top_reader, err);
}

int store_begin_save(struct store *store, const struct id *machine, struct save_files *files,
                     struct error *err)
{
    *files = (struct save_files){.memory_id = id_new(),
                                 .top_id = id_new(),
                                 .manifest = -1,
                                 .memory_writer = -1,
                                 .memory_reader = -1,
                                 .top_writer = -1,
                                 .top_reader = -1,
                                 .begun_ns = clock_now_ns()};
    if (work_quick(create_files, &(struct save){.store = store, .machine = machine, .files = files},
                   err) < 0) {
        store_cancel_save(store, machine, files);
        return -1;
    }
    return 0;
}

/*
 * A VMM that died before its answer was read may have gone over to the new top layer, and that then
 * has the guest's last writes. What cannot be removed now goes with the folder.
 */
static int remove_files(void *argument, struct error *err)
{
    const struct save *save = argument;
    uint64_t top_size;
    bool top_is_used = save->files->top_reader >= 0 &&
                       (fd_size(save->files->top_reader, &top_size, err) < 0 || top_size > 0);

    close_files(save->files);
    unlinkat(save->store->machines_fd, memory_layer(save).path, 0);
    if (!top_is_used)
        unlinkat(save->store->machines_fd, top_layer(save).path, 0);
    return 0;
}

void store_cancel_save(struct store *store, const struct id *machine, struct save_files *files)
{
    work_quick(remove_files, &(struct save){.store = store, .machine = machine, .files = files},
               &(struct error){0});
}

static int decode_manifest(void *argument, struct error *err)
{
    const struct save *save = argument;
    AUTO_FREE uint8_t *encoded = alloc_resize(NULL, save->manifest_size, 1);

    if (fd_pread_all(save->files->manifest, encoded, save->manifest_size, 0, err) < 0)
        return -1;
    return manifest_decode((struct bytes){encoded, save->manifest_size}, save->manifest, err);
}

/* The size is taken once, since the VMM may still be changing it. */
static int read_manifest(struct save *save, struct error *err)
{
    uint64_t disk_pages = (uint64_t)save->origin->shape.disk_mib * LAYER_PAGES_PER_MIB;
    uint64_t largest = LARGEST_BUT_FOR_DISK + disk_pages * sizeof(struct extent);

    if (fd_size(save->files->manifest, &save->manifest_size, err) < 0)
        return -1;
    if (save->manifest_size > MIN(largest, MANIFEST_MAX_SIZE))
        return error_set(err, ERROR_CORRUPT, "the manifest is larger than its machine allows");
    if (save->manifest_size > SMALL_MANIFEST_SIZE)
        return work_quick(decode_manifest, save, err);
    return decode_manifest(save, err);
}

static int take_manifest(struct save *save, struct error *err)
{
    struct manifest *manifest = save->manifest;
    int result = read_manifest(save, err);

    close_files(save->files);
    if (result < 0)
        return -1;
    if (!shape_equal(&manifest->shape, &save->origin->shape) || manifest->state.size == 0)
        return error_set(err, ERROR_CORRUPT, "the manifest describes another machine");
    TEXT_COPY(manifest->image_digest, save->origin->image_digest);
    TEXT_COPY(manifest->kernel_digest, save->origin->kernel_digest);
    manifest->agent_version = save->origin->agent_version;
    return 0;
}

/* The layer that takes the disk's writes from now on is not among those that can be found. */
static const struct workdir_layer *find_layer(const struct workdir_layers *list,
                                              const struct blob *blob, int64_t until_ns)
{
    for (const struct workdir_layer *layer = list->layers; layer < list->layers + list->count;
         layer++)
        if (strcmp(layer->id.text, blob->id) == 0 && layer->kind == blob->kind &&
            layer->made_ns <= until_ns)
            return layer;
    return NULL;
}

static int store_files(void *argument, struct error *err)
{
    const struct save *save = argument;
    AUTO_WORKDIR_LAYERS struct workdir_layers own = {0};

    if (workdir_list(save->store, save->machine, &own, err) < 0)
        return -1;
    for (size_t i = AT_LAYERS; i < save->set->count; i++) {
        const struct blob *blob = save->set->blobs[i];
        const struct workdir_layer *layer = find_layer(&own, blob, save->files->begun_ns);

        if (save->is_inherited[i])
            continue;
        if (!layer)
            return error_set(err, ERROR_CORRUPT, "layer %s is not this machine's", blob->id);
        if (!save->is_sealed[i] && workdir_seal(layer, &save->origin->shape, blob, err) < 0)
            return -1;
    }
    return blob_set_write_manifest(save->set, save->manifest, err);
}

struct checkpoint *store_finish_save(struct store *store, const struct save_origin *origin,
                                     struct save_files *files, struct error *err)
{
    AUTO_CHECKPOINT struct checkpoint *base = checkpoint_hold(origin->base);
    AUTO_MANIFEST struct manifest manifest = {0};
    AUTO_BLOB_SET struct blob_set set = {0};
    struct save save = {.store = store,
                        .machine = &origin->machine,
                        .files = files,
                        .origin = origin,
                        .manifest = &manifest,
                        .set = &set};

    if (take_manifest(&save, err) < 0 ||
        blob_set_start(&set, store, origin->image_digest, NULL, err) < 0) {
        error_wrap(err, "checking what the VMM saved");
        return NULL;
    }
    blob_set_add_layers(&set, store, &manifest);
    for (size_t i = AT_LAYERS; i < set.count; i++) {
        save.is_inherited[i] = base && blob_set_has(&stored(base)->set, set.blobs[i]);
        save.is_sealed[i] = set.blobs[i]->present;
    }
    if (work_quick(store_files, &save, err) < 0) {
        error_wrap(err, "storing what the VMM saved");
        return NULL;
    }
    return stored_publish(store, origin, files->begun_ns, &manifest, &set);
}
