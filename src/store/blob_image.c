/* How an image gets into the store, where it outlives the Hutch that shipped it. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "store/blob.h"
#include "store/files.h"
#include "store/work.h"

struct fetch {
    const struct blob *image;
    const struct blob *source;
    bool present;
    bool shipped;
    bool replaced;
};

static char *shipped_path(const struct blob *image)
{
    return alloc_printf("%s/images/%s", image->store->share_folder, image->name);
}

static int take_shipped(const struct blob *image, const char *path, const struct stat *status,
                        struct error *err)
{
    int data_fd = image->store->data_fd;

    /* In the emulated host it is a disk of its own, which is used in place. */
    if (S_ISBLK(status->st_mode)) {
        unlinkat(data_fd, image->name, 0);
        return symlinkat(path, data_fd, image->name) < 0 ? error_errno(err, "linking %s", path) : 0;
    }
    if (files_link(AT_FDCWD, path, data_fd, image->name, err) == 0)
        return 0;

    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "opening %s", path);
    return files_copy(fd, (uint64_t)status->st_size, data_fd, image->name, err);
}

static int fetch_image(void *argument, struct error *err)
{
    struct fetch *fetch = argument;
    const struct blob *image = fetch->image;
    AUTO_FREE char *path = shipped_path(image);
    int data_fd = image->store->data_fd;
    struct stat status;

    fetch->shipped = stat(path, &status) == 0;
    if (fetch->present && faccessat(data_fd, image->name, F_OK, 0) == 0)
        return 0;

    fetch->replaced = true;
    if (fetch->shipped)
        return take_shipped(image, path, &status, err);
    if (fetch->source)
        return files_link(data_fd, fetch->source->name, data_fd, image->name, err);
    return error_set(err, ERROR_NOT_FOUND,
                     "image %s is not on this host; import it, or a checkpoint that was exported "
                     "with it",
                     image->id);
}

static int obtain(struct blob *image, const struct blob *source, struct error *err)
{
    struct fetch fetch = {.image = image, .source = source};

    FIBER_LOCKED(&image->lock);
    if (image->verified)
        return 0;
    fetch.present = image->present && !(image->damaged && source);
    if (work_slow(fetch_image, &fetch, err) < 0)
        return -1;
    if (fetch.replaced)
        image->synced = image->durable = image->damaged = false;
    image->shipped = fetch.shipped;
    image->present = true;
    image->verified = !image->damaged;
    return 0;
}

struct blob *blob_get_image(struct store *store, const char *digest, const struct blob *source,
                            struct error *err)
{
    if (!manifest_is_digest(digest)) {
        error_set(err, ERROR_INVALID, "an image's digest must be 64 hex digits");
        return NULL;
    }

    AUTO_BLOB struct blob *image = blob_get(store, digest, BLOB_IMAGE);
    bool has_row = image->durable;

    /* One that takes the place of a lost file must be as durable as the catalog says. */
    if (!image->verified &&
        (obtain(image, source, err) < 0 ||
         (has_row && !image->durable && blobs_make_durable(&image, 1, err) < 0)))
        return NULL;
    return TAKE(image);
}

void blobs_find_shipped(struct store *store)
{
    struct blob *blob;

    LIST_FOREACH (blob, &store->blobs, link) {
        AUTO_FREE char *path = blob->kind == BLOB_IMAGE ? shipped_path(blob) : NULL;

        blob->shipped = path && blob->present && access(path, F_OK) == 0;
    }
}
