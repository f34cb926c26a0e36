/*
 * A blob is a file in STATE/data that never changes: a layer, a manifest or an image. Blobs are
 * counted by reference, and the file of one that nobody holds is removed in the background. Only
 * durable blobs have a row in the catalog.
 */
#pragma once

#include "store/parcels.h"
#include "store/state.h"

enum blob_kind {
    BLOB_MEMORY,
    BLOB_DISK,
    BLOB_MANIFEST,
    BLOB_IMAGE,
    BLOB_TEMPORARY,
    BLOB_KINDS,
};

enum {
    BLOB_NAME_SIZE = DIGEST_TEXT_SIZE + sizeof(".manifest")
};

struct blob {
    /* These never change, so worker threads may read them. */
    struct store *store;
    enum blob_kind kind;
    char id[DIGEST_TEXT_SIZE]; /* an image's is its SHA-256 */
    char name[BLOB_NAME_SIZE]; /* of its file */

    size_t references;
    bool present;  /* its file is whole */
    bool verified; /* it was written or checked since the store was opened */
    bool damaged;
    bool durable;
    bool shipped; /* an image that comes with this Hutch, and so stays though unused */
    bool removing;
    struct parcel parcel; /* that it has travelled in; its digest is "" if none */

    struct fiber_lock lock; /* for hashing, syncing or fetching it, and for these three */
    char digest[DIGEST_TEXT_SIZE];
    bool synced;
    bool sync_failed;

    struct {
        uint64_t bytes;
        size_t users;
    } usage; /* inspect.c's scratch */
    LIST_ENTRY(blob) link;
};

#define AUTO_BLOB AUTO(blob_release)

/* "memory", "disk" and so on, which is also how the file's name ends. */
const char *blob_kind_suffix(enum blob_kind kind);

/* What people call it: "layer", "manifest" or "image". */
const char *blob_noun(const struct blob *blob);

/* Holds the blob, which is not yet `present` if it is new. Waits only if it is being removed. */
struct blob *blob_get(struct store *store, const char *id, enum blob_kind kind);

/* The same by its file's name. NULL if no blob can have that name. */
struct blob *blob_get_named(struct store *store, const char *name);

struct blob *blob_find(struct store *store, const char *name);
struct blob *blob_hold(struct blob *blob);
void blob_release(struct blob **blob);

/* Opens it read-only. A missing file is ERROR_CORRUPT. It blocks. */
int blob_open(const struct blob *blob, struct error *err);

/* Call it before a blob is used: it refuses damage, and checks each but images once. */
int blob_verify(struct blob *blob, struct error *err);

/* Reads it from the disk again, whatever was known about it, and notes the result. */
int blob_verify_again(struct blob *blob, struct error *err);

void blob_set_parcel(struct blob *blob, const struct parcel *parcel);

/* Hashes and syncs them and queues their rows. The caller syncs the catalog. */
int blobs_make_durable(struct blob *const *blobs, size_t count, struct error *err);

/* Syncs the catalog, and then removes the blobs that were unused before that. */
int blobs_collect(struct store *store, struct error *err);

int blobs_load(struct store *store, struct error *err);

/* Treats all other files in STATE/data as unused blobs. */
int blobs_adopt_strays(struct store *store, struct error *err);
void blobs_free(struct store *store);

/*
 * Holds an image. If the store lacks it, it is taken from those that ship with Hutch, or else from
 * `source`, a file with this digest, which may be NULL. Failing that it is ERROR_NOT_FOUND.
 */
struct blob *blob_get_image(struct store *store, const char *digest, const struct blob *source,
                            struct error *err);

/* Notes which of the loaded images ship with this Hutch. */
void blobs_find_shipped(struct store *store);
