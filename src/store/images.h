/*
 * Images' files. Each is named by its SHA-256, and so is shared by all that have the same bytes. It
 * lives while it is held, a checkpoint needs it, or a record of STORE_IMAGE_KIND has its "digest".
 */
#pragma once

#include "store/store.h"

#define STORE_IMAGE_KIND "image"

struct stored_image;

#define AUTO_STORED_IMAGE AUTO(store_image_release)

struct stored_image *store_image_hold(struct store *store, const char *digest, struct error *err);
void store_image_release(struct stored_image **image);

/* Opens it read-only. */
int store_image_open(struct stored_image *image, struct error *err);

/* A file that is to become an image. Unless it does, it is collected. */
struct image_draft {
    struct blob *file;
    int fd; /* for reading and writing */
};

#define NO_IMAGE_DRAFT ((struct image_draft){.fd = -1})

int store_image_begin(struct store *store, struct image_draft *draft, struct error *err);

/* Hashes the draft, which nothing may write to any more, and returns the image, held and durable.
 */
struct stored_image *store_image_finish(struct image_draft *draft, char digest[DIGEST_TEXT_SIZE],
                                        struct error *err);
void image_draft_free(struct image_draft *draft);
