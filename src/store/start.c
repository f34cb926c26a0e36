/* The files that a machine starts from. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "store/checkpoint.h"
#include "store/work.h"
#include "store/workdir.h"

struct start {
    const struct id *machine;
    const struct blob *image;
    const struct blob_set *base; /* NULL for a blank disk */
    bool disk_only;
    struct start_files *files;
};

/* Returns a new manifest with nothing but the disk of `base`, if there is one. */
static int open_disk_manifest(const struct blob_set *base, struct error *err)
{
    AUTO_MANIFEST struct manifest manifest = {0};
    AUTO_BUFFER struct buffer encoded = {0};

    if (base && blob_set_read_manifest(base, &manifest, err) < 0)
        return -1;
    manifest_drop_memory(&manifest);
    manifest_encode(&manifest, &encoded);

    AUTO_FD int fd = memfd_create("manifest", MFD_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "making a manifest");
    return fd_write_all(fd, encoded.data, encoded.size, err) < 0 ? -1 : fd_take(&fd);
}

static int open_base(const struct start *start, struct error *err)
{
    const struct blob_set *base = start->base;
    struct start_files *files = start->files;

    files->manifest = base && !start->disk_only ? blob_open(base->blobs[AT_MANIFEST], err)
                                                : open_disk_manifest(base, err);
    if (files->manifest < 0)
        return -1;
    for (size_t i = AT_LAYERS; base && i < base->count; i++) {
        if (start->disk_only && base->blobs[i]->kind == BLOB_MEMORY)
            continue;
        files->layers[files->layer_count] = blob_open(base->blobs[i], err);
        if (files->layers[files->layer_count++] < 0)
            return -1;
    }
    return 0;
}

static int open_files(void *argument, struct error *err)
{
    const struct start *start = argument;
    struct start_files *files = start->files;
    struct workdir_layer top =
        workdir_layer_of(start->machine, &files->top_id, BLOB_DISK, clock_now_ns());

    files->image = blob_open(start->image, err);
    if (files->image < 0 || fd_size(files->image, &files->image_size, err) < 0 ||
        open_base(start, err) < 0)
        return -1;
    return workdir_create_layer(start->image->store, &top, &files->top_writer, &files->top_reader,
                                err);
}

int store_open_start(struct store *store, const struct id *machine, const char *image_digest,
                     struct checkpoint *base, bool disk_only, struct start_files *files,
                     struct error *err)
{
    AUTO_CHECKPOINT struct checkpoint *held = checkpoint_hold(base);
    AUTO_BLOB struct blob *image = blob_get_image(store, image_digest, NULL, err);
    struct start start = {machine, image, held ? &stored(held)->set : NULL, disk_only, files};

    *files = (struct start_files){
        .image = -1, .top_id = id_new(), .top_writer = -1, .top_reader = -1, .manifest = -1};
    if (!image || blob_verify(image, err) < 0 ||
        (held && blob_set_verify(start.base, disk_only, err) < 0) ||
        work_quick(open_files, &start, err) < 0) {
        start_files_close(files);
        return -1;
    }
    return 0;
}

void start_files_close(struct start_files *files)
{
    fd_close(&files->image);
    fd_close(&files->top_writer);
    fd_close(&files->top_reader);
    fd_close(&files->manifest);
    for (; files->layer_count > 0; files->layer_count--)
        fd_close(&files->layers[files->layer_count - 1]);
}
