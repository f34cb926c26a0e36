#include "store/images.h"

#include <fcntl.h>

#include "store/blob.h"
#include "store/files.h"
#include "store/work.h"

struct stored_image {
    struct blob blob;
};

struct stored_image *store_image_hold(struct store *store, const char *digest, struct error *err)
{
    return (struct stored_image *)blob_get_image(store, digest, NULL, err);
}

void store_image_release(struct stored_image **image)
{
    blob_release(&(struct blob *){(struct blob *)TAKE(*image)});
}

int store_image_open(struct stored_image *image, struct error *err)
{
    return blob_verify(&image->blob, err) < 0 ? -1 : blob_open(&image->blob, err);
}

static int create_file(void *argument, struct error *err)
{
    struct image_draft *draft = argument;
    const struct store *store = draft->file->store;

    draft->fd = files_create(store->data_fd, draft->file->name, err);
    return draft->fd < 0 ? -1 : 0;
}

int store_image_begin(struct store *store, struct image_draft *draft, struct error *err)
{
    draft->file = blob_get(store, id_new().text, BLOB_TEMPORARY);
    return work_quick(create_file, draft, err);
}

struct hashing {
    int fd;
    char *digest;
};

static int hash_draft(void *argument, struct error *err)
{
    const struct hashing *hashing = argument;

    /* The disk works while the CPU does. */
    sync_file_range(hashing->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return files_sha256(hashing->fd, hashing->digest, err);
}

struct stored_image *store_image_finish(struct image_draft *draft, char digest[DIGEST_TEXT_SIZE],
                                        struct error *err)
{
    if (work_slow(hash_draft, &(struct hashing){draft->fd, digest}, err) < 0)
        return NULL;

    AUTO_BLOB struct blob *image = blob_get_image(draft->file->store, digest, draft->file, err);
    if (!image || blobs_make_durable(&image, 1, err) < 0)
        return NULL;
    return (struct stored_image *)TAKE(image);
}

void image_draft_free(struct image_draft *draft)
{
    fd_close(&draft->fd);
    blob_release(&draft->file);
}
