/* The files of one checkpoint. */
#include <fcntl.h>
#include <sys/stat.h>

#include "store/checkpoint.h"
#include "store/files.h"

int blob_set_start(struct blob_set *set, struct store *store, const char *image_digest,
                   const struct blob *source, struct error *err)
{
    set->count = MAX(set->count, AT_LAYERS);
    set->blobs[AT_IMAGE] = blob_get_image(store, image_digest, source, err);
    if (!set->blobs[AT_IMAGE])
        return -1;
    set->blobs[AT_MANIFEST] = blob_get(store, id_new().text, BLOB_MANIFEST);
    return 0;
}

void blob_set_add_layers(struct blob_set *set, struct store *store, const struct manifest *manifest)
{
    bool is_memory[MANIFEST_MAX_LAYERS] = {false};

    for (size_t i = 0; i < manifest->memory.count; i++)
        is_memory[manifest->memory.extents[i].layer] = true;
    set->count = AT_LAYERS;
    for (size_t i = 0; i < manifest->layer_count; i++)
        set->blobs[set->count++] =
            blob_get(store, manifest->layers[i].text, is_memory[i] ? BLOB_MEMORY : BLOB_DISK);
}

bool blob_set_has(const struct blob_set *set, const struct blob *blob)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->blobs[i] == blob)
            return true;
    return false;
}

size_t blob_set_place_of_parcel(const struct blob_set *set, size_t index)
{
    if (index == 0)
        return AT_MANIFEST;
    return AT_LAYERS + index - 1 < set->count ? AT_LAYERS + index - 1 : AT_IMAGE;
}

static int measure_layers(struct blob_set *set, const struct manifest *manifest, struct error *err)
{
    uint64_t ends[MANIFEST_MAX_LAYERS];
    struct stat status;

    manifest_layer_ends(manifest, ends);
    for (size_t i = 0; i < manifest->layer_count; i++) {
        const struct blob *layer = set->blobs[AT_LAYERS + i];

        if (fstatat(layer->store->data_fd, layer->name, &status, 0) < 0)
            return error_errno(err, "layer %s", layer->id);
        if ((uint64_t)status.st_size / LAYER_PAGE_SIZE < ends[i])
            return error_set(err, ERROR_CORRUPT, "an extent lies past the end of layer %s",
                             layer->id);
        set->stored_bytes[AT_LAYERS + i] = (uint64_t)status.st_blocks * S_BLKSIZE;
    }
    return 0;
}

int blob_set_write_manifest(struct blob_set *set, const struct manifest *manifest,
                            struct error *err)
{
    const struct blob *blob = set->blobs[AT_MANIFEST];
    AUTO_BUFFER struct buffer encoded = {0};

    if (measure_layers(set, manifest, err) < 0)
        return -1;
    manifest_encode(manifest, &encoded);

    AUTO_FD int fd = files_create(blob->store->data_fd, blob->name, err);
    if (fd < 0 || fd_pwrite_all(fd, encoded.data, encoded.size, 0, err) < 0)
        return error_wrap(err, "storing the manifest");
    return 0;
}

int blob_set_read_manifest(const struct blob_set *set, struct manifest *manifest, struct error *err)
{
    const struct blob *blob = set->blobs[AT_MANIFEST];
    AUTO_FD int fd = blob_open(blob, err);

    if (fd < 0)
        return -1;
    if (manifest_read(fd, manifest, err) < 0)
        return error_wrap(err, "manifest %s", blob->id);
    if (AT_LAYERS + manifest->layer_count != set->count)
        return error_set(err, ERROR_CORRUPT, "manifest %s disagrees with the catalog", blob->id);
    return 0;
}

int blob_set_verify(const struct blob_set *set, bool disk_only, struct error *err)
{
    for (size_t i = 0; i < set->count; i++)
        if (!(disk_only && set->blobs[i]->kind == BLOB_MEMORY) &&
            blob_verify(set->blobs[i], err) < 0)
            return -1;
    return 0;
}

void blob_set_release(struct blob_set *set)
{
    for (; set->count > 0; set->count--)
        blob_release(&set->blobs[set->count - 1]);
}
