#include "store/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/text.h"
#include "store/files.h"
#include "store/janitor.h"
#include "store/work.h"

static const char *const suffixes[BLOB_KINDS] = {
    [BLOB_MEMORY] = "memory", [BLOB_DISK] = "disk",     [BLOB_MANIFEST] = "manifest",
    [BLOB_IMAGE] = "img",     [BLOB_TEMPORARY] = "tmp",
};

const char *blob_kind_suffix(enum blob_kind kind)
{
    return suffixes[kind];
}

const char *blob_noun(const struct blob *blob)
{
    if (blob->kind == BLOB_MANIFEST)
        return "manifest";
    return blob->kind == BLOB_IMAGE ? "image" : "layer";
}

struct blob *blob_find(struct store *store, const char *name)
{
    return INDEX_FIND(&store->blobs_by_name, name, struct blob, name);
}

struct blob *blob_get(struct store *store, const char *id, enum blob_kind kind)
{
    char name[BLOB_NAME_SIZE];
    struct blob *blob;

    snprintf(name, sizeof(name), "%s.%s", id, suffixes[kind]);
    while ((blob = blob_find(store, name)) && blob->removing)
        fiber_signal_wait(&store->blobs_removed, NO_DEADLINE);
    if (!blob) {
        blob = NEW(struct blob);
        blob->store = store;
        blob->kind = kind;
        TEXT_COPY(blob->id, id);
        TEXT_COPY(blob->name, name);
        index_add(&store->blobs_by_name, blob->name);
        LIST_INSERT_HEAD(&store->blobs, blob, link);
    }
    return blob_hold(blob);
}

struct blob *blob_get_named(struct store *store, const char *name)
{
    const char *dot = strchr(name, '.');
    AUTO_FREE char *id = alloc_printf("%.*s", dot ? (int)(dot - name) : 0, name);

    for (int kind = 0; dot && kind < BLOB_KINDS; kind++)
        if (strcmp(dot + 1, suffixes[kind]) == 0 &&
            (kind == BLOB_IMAGE ? manifest_is_digest(id) : id_parse(id, &(struct id){0})))
            return blob_get(store, id, kind);
    return NULL;
}

struct blob *blob_hold(struct blob *blob)
{
    blob->references++;
    return blob;
}

void blob_release(struct blob **blob)
{
    struct blob *released = TAKE(*blob);

    if (released && --released->references == 0 && !released->shipped) {
        released->store->has_unused_blobs = true;
        janitor_wake(released->store);
    }
}

static void queue_row(const struct blob *blob)
{
    if (blob->durable)
        catalog_queue(blob->store->catalog,
                      STATEMENT("REPLACE INTO blobs VALUES (?, ?, ?, ?, ?)", {.text = blob->name},
                                {.text = blob->digest}, {.number = blob->damaged},
                                {.text = blob->parcel.digest},
                                {.number = (int64_t)blob->parcel.size}));
}

void blob_set_parcel(struct blob *blob, const struct parcel *parcel)
{
    blob->parcel = *parcel;
    queue_row(blob);
    janitor_wake(blob->store);
}

static int refuse(const struct blob *blob, const char *fault, struct error *err)
{
    return error_set(err, ERROR_CORRUPT,
                     "%s %s is %s (%s/data/%s); verify the store to see what needs it",
                     blob_noun(blob), blob->id, fault, blob->store->folder, blob->name);
}

int blob_open(const struct blob *blob, struct error *err)
{
    int fd = openat(blob->store->data_fd, blob->name, O_RDONLY | O_CLOEXEC);

    if (fd < 0 && errno == ENOENT)
        return refuse(blob, "missing", err);
    return fd < 0 ? error_errno(err, "opening %s %s", blob_noun(blob), blob->id) : fd;
}

/* ---- Verifying. The steps run with the blob's lock held. */

/* The first digest that is taken of a blob is the one that it must keep. */
static int hash_open_file(struct blob *blob, int fd, struct error *err)
{
    bool is_image = blob->kind == BLOB_IMAGE;
    char digest[DIGEST_TEXT_SIZE];

    if ((is_image ? files_sha256 : files_page_digest)(fd, digest, err) < 0)
        return error_wrap(err, "reading %s %s", blob_noun(blob), blob->id);
    if (!is_image && blob->digest[0] == '\0')
        TEXT_COPY(blob->digest, digest);
    if (strcmp(digest, is_image ? blob->id : blob->digest) != 0)
        return refuse(blob, "damaged", err);
    return 0;
}

static int hash_file(void *blob, struct error *err)
{
    AUTO_FD int fd = blob_open(blob, err);

    return fd < 0 ? -1 : hash_open_file(blob, fd, err);
}

static int hash_uncached_file(void *blob, struct error *err)
{
    AUTO_FD int fd = blob_open(blob, err);

    if (fd < 0)
        return -1;
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    return hash_open_file(blob, fd, err);
}

/* Runs a step that hashes, and notes what it found. */
static int examine(struct blob *blob, work_step step, struct error *err)
{
    int result = work_slow(step, blob, err);
    bool damaged = result < 0;

    if (damaged && err->code != ERROR_CORRUPT)
        return -1;
    blob->verified = !damaged;
    if (blob->damaged != damaged) {
        if (damaged)
            log_error("%s", err->message);
        blob->damaged = damaged;
        queue_row(blob);
        janitor_wake(blob->store);
    }
    return result;
}

int blob_verify(struct blob *blob, struct error *err)
{
    if (blob->damaged)
        return refuse(blob, "damaged", err);
    if (blob->verified || !blob->durable || blob->kind == BLOB_IMAGE)
        return 0;

    FIBER_LOCKED(&blob->lock);
    return blob->verified ? 0 : examine(blob, hash_file, err);
}

int blob_verify_again(struct blob *blob, struct error *err)
{
    FIBER_LOCKED(&blob->lock);
    return examine(blob, hash_uncached_file, err);
}

/* ---- Syncing */

/* Linux forgets that pages are dirty when it fails to write them, so they are written anew. */
static int rewrite_file(struct blob *blob, struct error *err)
{
    AUTO_FD int fd = blob_open(blob, err);
    uint64_t size;

    if (fd < 0 || fd_size(fd, &size, err) < 0)
        return -1;
    return files_copy(fd, size, blob->store->data_fd, blob->name, err);
}

static int sync_file(void *argument, struct error *err)
{
    struct blob *blob = argument;

    if (blob->sync_failed && rewrite_file(blob, err) < 0)
        return -1;

    AUTO_FD int fd = blob_open(blob, err);
    bool needs_hash = blob->kind != BLOB_IMAGE || blob->sync_failed;
    if (fd < 0)
        return -1;

    /* The disk works while the CPU does. */
    sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    if (needs_hash && hash_open_file(blob, fd, err) < 0)
        return -1;
    blob->sync_failed = fsync(fd) < 0;
    return blob->sync_failed ? error_errno(err, "syncing %s %s", blob_noun(blob), blob->id) : 0;
}

static int sync_once(struct blob *blob, struct error *err)
{
    FIBER_LOCKED(&blob->lock);
    if (!blob->synced && examine(blob, sync_file, err) < 0)
        return -1;
    blob->synced = true;
    return 0;
}

static int sync_folder(void *argument, struct error *err)
{
    struct store *store = argument;

    return fsync(store->data_fd) < 0 ? error_errno(err, "syncing %s/data", store->folder) : 0;
}

int blobs_make_durable(struct blob *const *blobs, size_t count, struct error *err)
{
    bool has_new = false;

    for (size_t i = 0; i < count; i++) {
        if (blobs[i]->damaged)
            return refuse(blobs[i], "damaged", err);
        if (blobs[i]->durable)
            continue;
        if (sync_once(blobs[i], err) < 0)
            return -1;
        has_new = true;
    }
    if (has_new && work_slow(sync_folder, blobs[0]->store, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        if (blobs[i]->durable)
            continue;
        blobs[i]->durable = true;
        queue_row(blobs[i]);
    }
    return 0;
}

/* ---- Collecting */

struct doomed {
    struct blob **blobs;
    size_t count;
};

static void destroy(struct blob *blob)
{
    index_remove(&blob->store->blobs_by_name, blob->name);
    LIST_REMOVE(blob, link);
    free(blob);
}

static struct doomed doom_unused(struct store *store)
{
    struct doomed doomed = {0};
    struct blob *blob;

    LIST_FOREACH (blob, &store->blobs, link) {
        if (blob->references > 0 || blob->shipped)
            continue;
        if (powerof2(doomed.count))
            doomed.blobs = alloc_resize(doomed.blobs, 2 * doomed.count, sizeof(struct blob *));
        doomed.blobs[doomed.count++] = blob;
        blob->removing = true;
        if (blob->durable)
            catalog_queue(store->catalog,
                          STATEMENT("DELETE FROM blobs WHERE name = ?", {.text = blob->name}));
    }
    return doomed;
}

/* A file that will not go is found again, as a stray, at the next start. */
static int remove_files(void *argument, struct error *err)
{
    const struct doomed *doomed = argument;
    int result = 0;

    for (size_t i = 0; i < doomed->count; i++) {
        const struct blob *blob = doomed->blobs[i];

        if (unlinkat(blob->store->data_fd, blob->name, 0) < 0 && errno != ENOENT)
            result = error_errno(err, "removing %s/data/%s", blob->store->folder, blob->name);
    }
    return result;
}

int blobs_collect(struct store *store, struct error *err)
{
    struct doomed doomed = store->has_unused_blobs ? doom_unused(store) : (struct doomed){0};

    store->has_unused_blobs = false;
    bool forgotten = catalog_sync(store->catalog, err) == 0;
    if (forgotten && doomed.count > 0 && work_slow(remove_files, &doomed, err) < 0)
        log_warning("%s", err->message);

    for (size_t i = 0; i < doomed.count; i++) {
        if (forgotten) {
            destroy(doomed.blobs[i]);
            continue;
        }
        doomed.blobs[i]->removing = false;
        queue_row(doomed.blobs[i]);
        store->has_unused_blobs = true;
    }
    free(doomed.blobs);
    fiber_signal_raise(&store->blobs_removed);
    return forgotten ? 0 : -1;
}

/* ---- Opening and closing */

int blobs_load(struct store *store, struct error *err)
{
    AUTO_JSON json_object *rows =
        catalog_query(store->catalog, (struct statement){.sql = "SELECT * FROM blobs"}, err);

    for (size_t i = 0; i < json_length(rows); i++) {
        json_object *row = json_object_array_get_idx(rows, i);
        AUTO_BLOB struct blob *blob = blob_get_named(store, json_get_string(row, "name"));

        if (!blob)
            return error_set(err, ERROR_CORRUPT, "the catalog lists an impossible file");
        TEXT_COPY(blob->digest, json_get_string(row, "digest"));
        TEXT_COPY(blob->parcel.digest, json_get_string(row, "parcel"));
        blob->parcel.size = (uint64_t)json_get_int(row, "parcel_size");
        blob->damaged = json_get_int(row, "damaged") != 0;
        blob->present = blob->synced = blob->durable = true;
    }
    return rows ? 0 : -1;
}

struct listing {
    int dir_fd;
    struct file_list files;
};

static int list_files(void *argument, struct error *err)
{
    struct listing *listing = argument;

    return file_list_read(listing->dir_fd, ".", &listing->files, err);
}

int blobs_adopt_strays(struct store *store, struct error *err)
{
    struct listing listing = {.dir_fd = store->data_fd};

    if (work_slow(list_files, &listing, err) < 0)
        return -1;
    for (size_t i = 0; i < listing.files.count; i++)
        blob_release(&(struct blob *){blob_get_named(store, listing.files.names[i])});
    file_list_free(&listing.files);
    return 0;
}

void blobs_free(struct store *store)
{
    while (!LIST_EMPTY(&store->blobs))
        destroy(LIST_FIRST(&store->blobs));
}
