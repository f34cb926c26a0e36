/* The disk of a dead machine: its base's, with the top layers in its folder laid over it in order.
 */
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "format/stack.h"
#include "format/top_layer.h"
#include "store/checkpoint.h"
#include "store/files.h"
#include "store/work.h"
#include "store/workdir.h"

struct salvage {
    struct store *store;
    const struct save_origin *origin;
    struct manifest *manifest;
    struct stack stack;

    struct workdir_layers folder;
    struct blob **tops; /* held, for each layer in the folder that is laid over the base */
    size_t top_count;

    /* The layer at hand. */
    const struct workdir_layer *layer;
    const struct blob *blob;
    bool is_sealed;

    struct blob_set *set;
};

static void salvage_free(struct salvage *salvage)
{
    for (size_t i = 0; i < salvage->top_count; i++)
        blob_release(&salvage->tops[i]);
    free(salvage->tops);
    workdir_layers_free(&salvage->folder);
    stack_close(&salvage->stack);
}

static int load_stack(struct salvage *salvage, const struct blob_set *base, struct error *err)
{
    int fds[MANIFEST_MAX_LAYERS];
    size_t count = 0;
    int result = 0;

    if (blob_set_read_manifest(base, salvage->manifest, err) < 0)
        return -1;
    manifest_drop_memory(salvage->manifest);
    for (size_t i = AT_LAYERS; i < base->count && result == 0; i++)
        if (base->blobs[i]->kind == BLOB_DISK &&
            (fds[count++] = blob_open(base->blobs[i], err)) < 0)
            result = -1;
    if (result == 0)
        result = stack_load(&salvage->stack, salvage->manifest, &salvage->manifest->disk, fds, err);
    while (count > 0)
        fd_close(&fds[--count]);
    return result;
}

static int open_base(void *argument, struct error *err)
{
    struct salvage *salvage = argument;
    const struct checkpoint *base = salvage->origin->base;

    if (base && load_stack(salvage, &stored(base)->set, err) < 0)
        return -1;
    return workdir_list(salvage->store, &salvage->origin->machine, &salvage->folder, err);
}

/* Takes `fd`. The manifest always describes the stack. */
static int push(struct salvage *salvage, const struct extent_table *changes, int *fd,
                struct error *err)
{
    struct manifest *manifest = salvage->manifest;
    struct id id;

    id_parse(salvage->blob->id, &id);
    manifest->layer_count = 0;
    if (stack_describe(&salvage->stack, changes, &id, manifest, &manifest->disk, err) < 0)
        return -1;
    stack_push(&salvage->stack, changes, &id, fd_take(fd));
    return 0;
}

static int push_top(void *argument, struct error *err)
{
    struct salvage *salvage = argument;
    const struct shape *shape = &salvage->origin->shape;
    AUTO_EXTENTS struct extent_table changes = {0};

    if (!salvage->is_sealed && workdir_seal(salvage->layer, shape, salvage->blob, err) < 0)
        return -1;

    AUTO_FD int fd = blob_open(salvage->blob, err);
    if (fd < 0 || top_layer_read_changes(fd, shape->disk_mib, 0, &changes, err) < 0)
        return error_wrap(err, "layer %s", salvage->blob->id);
    return push(salvage, &changes, &fd, err);
}

static int copy_extent(int from, const struct extent *extent, int to, struct error *err)
{
    AUTO_FREE uint8_t *chunk =
        alloc_resize(NULL, MIN(extent->count * (uint64_t)LAYER_PAGE_SIZE, MIB), 1);

    for (uint64_t done = 0; done < extent->count; done += LAYER_PAGES_PER_MIB) {
        size_t size = MIN(extent->count - done, LAYER_PAGES_PER_MIB) * LAYER_PAGE_SIZE;

        if (fd_pread_all(from, chunk, size, (extent->offset + done) * LAYER_PAGE_SIZE, err) < 0 ||
            fd_pwrite_all(to, chunk, size, (extent->page + done) * LAYER_PAGE_SIZE, err) < 0)
            return -1;
    }
    return 0;
}

/* A VMM merges layers when it saves, but a sandbox may crash again and again without a save. */
static int push_merged(void *argument, struct error *err)
{
    struct salvage *salvage = argument;
    const struct stack *stack = &salvage->stack;
    AUTO_EXTENTS struct extent_table changes = {0};
    uint32_t absorbed = stack_choose_absorbed(stack, &changes);
    AUTO_FD int fd = files_create(salvage->store->data_fd, salvage->blob->name, err);

    for (size_t i = 0; fd >= 0 && i < stack->table.count; i++) {
        const struct extent *extent = &stack->table.extents[i];

        if (!(absorbed >> extent->layer & 1))
            continue;
        if (copy_extent(stack->fds[extent->layer], extent, fd, err) < 0)
            return error_wrap(err, "merging layers");
        extent_table_append(&changes,
                            (struct extent){extent->page, extent->count, 0, extent->page});
    }
    return fd < 0 ? -1 : push(salvage, &changes, &fd, err);
}

static int add_layer(struct salvage *salvage, const struct id *id, work_step step,
                     struct error *err)
{
    struct blob *blob = blob_get(salvage->store, id->text, BLOB_DISK);

    salvage->tops = alloc_resize(salvage->tops, salvage->top_count + 1, sizeof(struct blob *));
    salvage->tops[salvage->top_count++] = blob;
    salvage->blob = blob;
    salvage->is_sealed = blob->present;
    return blob_verify(blob, err) < 0 ? -1 : work_slow(step, salvage, err);
}

static int add_layers(struct salvage *salvage, struct error *err)
{
    const struct stored_checkpoint *base = stored(salvage->origin->base);
    bool is_own_base = base && id_equal(&base->machine, &salvage->origin->machine);

    for (size_t i = 0; i < salvage->folder.count; i++) {
        const struct workdir_layer *layer = salvage->layer = &salvage->folder.layers[i];

        if (layer->kind != BLOB_DISK || (is_own_base && layer->made_ns <= base->saved_ns))
            continue;
        if (salvage->stack.count > STACK_MAX_LAYERS / 2) {
            struct id merged = id_new();

            if (add_layer(salvage, &merged, push_merged, err) < 0)
                return -1;
        }
        if (add_layer(salvage, &layer->id, push_top, err) < 0)
            return -1;
    }
    return 0;
}

static int write_manifest(void *argument, struct error *err)
{
    struct salvage *salvage = argument;

    return blob_set_write_manifest(salvage->set, salvage->manifest, err);
}

/* The time of the newest layer that the result contains. The clock itself may have started anew. */
static int64_t newest_time(const struct salvage *salvage)
{
    const struct workdir_layers *folder = &salvage->folder;

    return folder->count > 0 ? folder->layers[folder->count - 1].made_ns : 0;
}

struct checkpoint *store_salvage_disk(struct store *store, const struct save_origin *origin,
                                      struct error *err)
{
    AUTO_CHECKPOINT struct checkpoint *base = checkpoint_hold(origin->base);
    AUTO_MANIFEST struct manifest manifest = {0};
    AUTO_BLOB_SET struct blob_set set = {0};
    AUTO(salvage_free)
    struct salvage salvage = {.store = store, .origin = origin, .manifest = &manifest, .set = &set};

    if (blob_set_start(&set, store, origin->image_digest, NULL, err) < 0 ||
        (base && blob_set_verify(&stored(base)->set, true, err) < 0) ||
        work_quick(open_base, &salvage, err) < 0 || add_layers(&salvage, err) < 0) {
        error_wrap(err, "recovering the disk");
        return NULL;
    }
    manifest.shape = origin->shape;
    manifest.agent_version = origin->agent_version;
    TEXT_COPY(manifest.image_digest, origin->image_digest);
    TEXT_COPY(manifest.kernel_digest, origin->kernel_digest);
    blob_set_add_layers(&set, store, &manifest);
    if (work_quick(write_manifest, &salvage, err) < 0)
        return NULL;
    return stored_publish(store, origin, newest_time(&salvage), &manifest, &set);
}
