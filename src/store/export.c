#include "store/transfer.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>
#include <zstd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "hutch/checkpoint_format.h"
#include "store/checkpoint.h"
#include "store/files.h"
#include "store/work.h"

enum {
    COMPRESSION_LEVEL = 1,
    BATCH_SIZE = EXPORT_MAX_FRAME_SIZE / 2, /* a frame ends with the run that passes this */
};

/* Steps on a worker thread turn frames into `output`, which the fiber sends between them. */
struct exporter {
    const struct blob_set *set;
    bool with_image;
    bool is_parcel; /* its file is sent whole, and not only the pages that the manifest uses */
    transfer_write write;
    void *context;

    struct manifest manifest;
    struct buffer frames;
    struct buffer output;
    ZSTD_CCtx *compressor;

    /* The file at hand. */
    size_t index; /* in the set */
    int fd;
    struct page_reader reader;
    struct page_digest digest;
};

static void close_file(struct exporter *exporter)
{
    page_reader_close(&exporter->reader);
    page_digest_free(&exporter->digest);
    fd_close(&exporter->fd);
}

static void exporter_free(struct exporter *exporter)
{
    close_file(exporter);
    manifest_free(&exporter->manifest);
    buffer_free(&exporter->frames);
    buffer_free(&exporter->output);
    ZSTD_freeCCtx(exporter->compressor);
}

static int compress_frames(struct exporter *exporter, ZSTD_EndDirective directive,
                           struct error *err)
{
    ZSTD_inBuffer in = {exporter->frames.data, exporter->frames.size, 0};
    size_t unflushed;

    do {
        size_t room = ZSTD_CStreamOutSize();
        ZSTD_outBuffer out = {buffer_reserve(&exporter->output, room), room, 0};

        unflushed = ZSTD_compressStream2(exporter->compressor, &out, &in, directive);
        if (ZSTD_isError(unflushed))
            return error_set(err, ERROR_INTERNAL, "compressing: %s", ZSTD_getErrorName(unflushed));
        exporter->output.size += out.pos;
    } while (in.pos < in.size || (directive == ZSTD_e_end && unflushed > 0));
    exporter->frames.size = 0;
    return 0;
}

static int compare_pages(const void *a, const void *b)
{
    const struct extent *first = a;
    const struct extent *second = b;

    return (first->page > second->page) - (first->page < second->page);
}

/* Which pages of a layer's file a table uses, in order. They may overlap. */
static struct extent_table used_ranges(const struct extent_table *table, uint32_t layer)
{
    struct extent_table ranges = {0};

    for (const struct extent *extent = table->extents; extent < table->extents + table->count;
         extent++)
        if (extent->layer == layer)
            extent_table_append(&ranges,
                                (struct extent){extent->offset, extent->count, 0, extent->offset});
    if (ranges.count > 0)
        qsort(ranges.extents, ranges.count, sizeof(struct extent), compare_pages);
    return ranges;
}

static int open_file(struct exporter *exporter, struct error *err)
{
    const struct blob *blob = exporter->set->blobs[exporter->index];
    const struct manifest *manifest = &exporter->manifest;
    uint64_t ends[MANIFEST_MAX_LAYERS];
    uint64_t size;

    exporter->fd = blob_open(blob, err);
    if (exporter->fd < 0 || fd_size(exporter->fd, &size, err) < 0)
        return -1;
    exporter->digest = page_digest_start();
    if (exporter->is_parcel)
        wire_put_u64(&exporter->frames, EXPORT_FILE_SIZE, size);
    if (exporter->is_parcel || blob->kind == BLOB_IMAGE) {
        exporter->reader = page_reader_open(exporter->fd, size, NULL);
        return 0;
    }

    size_t layer = exporter->index - AT_LAYERS;
    struct extent_table ranges =
        used_ranges(blob->kind == BLOB_MEMORY ? &manifest->memory : &manifest->disk, layer);
    manifest_layer_ends(manifest, ends);
    exporter->reader = page_reader_open(exporter->fd, ends[layer] * LAYER_PAGE_SIZE, &ranges);
    return 0;
}

/* Adds a frame of pages, if any are left. At the end of the file it adds that, and closes it. */
static int put_pages(void *argument, struct error *err)
{
    struct exporter *exporter = argument;
    struct buffer *frames = &exporter->frames;
    struct page_run run;
    int found = 1;

    if (exporter->fd < 0 && open_file(exporter, err) < 0)
        return -1;

    size_t frame = wire_begin(frames, EXPORT_PAGES);
    while (frames->size < BATCH_SIZE &&
           (found = page_reader_next(&exporter->reader, &run, err)) > 0) {
        size_t field = wire_begin(frames, EXPORT_FIELD_RUN);

        buffer_append(frames, &run.page, sizeof(run.page));
        buffer_append(frames, run.data.data, run.data.size);
        wire_end(frames, field);
        page_digest_add(&exporter->digest, run);
    }
    wire_end(frames, frame);
    if (frames->size == frame)
        frames->size -= WIRE_HEADER_SIZE;
    if (found == 0) {
        char digest[DIGEST_TEXT_SIZE];

        page_digest_finish(&exporter->digest, exporter->reader.size, digest);
        wire_put_string(frames, EXPORT_FILE_END, digest);
        close_file(exporter);
    }
    return found < 0 ? -1 : compress_frames(exporter, ZSTD_e_continue, err);
}

/* The frames so far are the header and an unfinished EXPORT_CHECKPOINT. */
static int put_start(void *argument, struct error *err)
{
    struct exporter *exporter = argument;
    struct buffer *frames = &exporter->frames;

    if (exporter->with_image) {
        AUTO_FD int image = blob_open(exporter->set->blobs[AT_IMAGE], err);
        uint64_t size;

        if (image < 0 || fd_size(image, &size, err) < 0)
            return -1;
        wire_put_u64(frames, EXPORT_FIELD_IMAGE_SIZE, size);
    }
    wire_end(frames, sizeof(struct export_header) + WIRE_HEADER_SIZE);
    if (blob_set_read_manifest(exporter->set, &exporter->manifest, err) < 0)
        return -1;

    size_t frame = wire_begin(frames, EXPORT_MANIFEST);
    manifest_encode(&exporter->manifest, frames);
    wire_end(frames, frame);
    return compress_frames(exporter, ZSTD_e_continue, err);
}

static int put_end(void *argument, struct error *err)
{
    struct exporter *exporter = argument;

    wire_put(&exporter->frames, EXPORT_END, NULL, 0);
    return compress_frames(exporter, ZSTD_e_end, err);
}

static int send_step(struct exporter *exporter, work_step step, struct error *err)
{
    struct buffer *output = &exporter->output;

    output->size = 0;
    if (work_slow(step, exporter, err) < 0)
        return -1;
    return output->size > 0 ? exporter->write(exporter->context, output->data, output->size, err)
                            : 0;
}

static int send_file(struct exporter *exporter, size_t index, struct error *err)
{
    exporter->index = index;
    do {
        if (send_step(exporter, put_pages, err) < 0)
            return -1;
    } while (exporter->fd >= 0);
    return 0;
}

static struct exporter exporter_new(const struct checkpoint *checkpoint, bool with_image,
                                    transfer_write write, void *context)
{
    ZSTD_CCtx *compressor = ZSTD_createCCtx();

    if (!compressor)
        abort();
    ZSTD_CCtx_setParameter(compressor, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
    ZSTD_CCtx_setParameter(compressor, ZSTD_c_checksumFlag, 1);
    return (struct exporter){.set = &stored(checkpoint)->set,
                             .with_image = with_image,
                             .write = write,
                             .context = context,
                             .compressor = compressor,
                             .fd = -1};
}

static int send_head(struct exporter *exporter, const struct checkpoint *checkpoint,
                     struct error *err)
{
    struct export_header header = {EXPORT_MAGIC, EXPORT_VERSION};

    buffer_append(&exporter->frames, &header, sizeof(header));
    wire_begin(&exporter->frames, EXPORT_CHECKPOINT);
    wire_put_string(&exporter->frames, EXPORT_FIELD_NAME, checkpoint->name);
    wire_put_string(&exporter->frames, EXPORT_FIELD_DETAILS, json_text(checkpoint->details));
    return send_step(exporter, put_start, err);
}

int store_export(struct store *store, struct checkpoint *checkpoint, bool with_image,
                 transfer_write write, void *context, struct error *err)
{
    AUTO_CHECKPOINT struct checkpoint *held = checkpoint_hold(checkpoint);
    AUTO_BLOB struct blob *image =
        with_image ? blob_get_image(store, held->image_digest, NULL, err) : NULL;
    AUTO(exporter_free) struct exporter exporter = exporter_new(held, with_image, write, context);

    if (with_image && !image)
        return -1;

    /* The stream gets fresh digests, which would hide damage from then on. */
    for (size_t i = AT_LAYERS; i < exporter.set->count; i++)
        if (blob_verify_again(exporter.set->blobs[i], err) < 0)
            return -1;

    if (blob_set_verify(exporter.set, false, err) < 0 || send_head(&exporter, held, err) < 0)
        return -1;
    for (size_t i = AT_LAYERS; i < exporter.set->count; i++)
        if (send_file(&exporter, i, err) < 0)
            return -1;
    if (with_image && send_file(&exporter, AT_IMAGE, err) < 0)
        return -1;
    return send_step(&exporter, put_end, err);
}

/* ---- Parcels */

/* Measures what is written on its way. */
struct scales {
    EVP_MD_CTX *hash;
    uint64_t size;
    transfer_write write;
    void *context;
};

static void scales_free(struct scales *scales)
{
    EVP_MD_CTX_free(scales->hash);
}

static int weigh(void *context, const void *data, size_t size, struct error *err)
{
    struct scales *scales = context;

    EVP_DigestUpdate(scales->hash, data, size);
    scales->size += size;
    return scales->write(scales->context, data, size, err);
}

/* Writes the parcel of the set's blob at `at`, which for the manifest is the head. */
static int pack(struct checkpoint *checkpoint, size_t at, bool with_image, transfer_write write,
                void *context, struct parcel *parcel, struct error *err)
{
    AUTO(scales_free) struct scales scales = {EVP_MD_CTX_new(), 0, write, context};
    AUTO(exporter_free)
    struct exporter exporter = exporter_new(checkpoint, with_image, weigh, &scales);
    uint8_t hash[SHA256_DIGEST_LENGTH];

    if (!scales.hash || !EVP_DigestInit(scales.hash, EVP_sha256()))
        return error_set(err, ERROR_INTERNAL, "OpenSSL offers no SHA-256");
    exporter.is_parcel = true;
    if ((at == AT_MANIFEST ? send_head(&exporter, checkpoint, err)
                           : send_file(&exporter, at, err)) < 0 ||
        send_step(&exporter, put_end, err) < 0)
        return -1;
    EVP_DigestFinal(scales.hash, hash, NULL);
    text_hex(parcel->digest, (struct bytes){hash, sizeof(hash)});
    parcel->size = scales.size;
    return 0;
}

int store_list_parcels(struct checkpoint *checkpoint, struct parcels *parcels, transfer_write watch,
                       void *context, struct error *err)
{
    const struct blob_set *set = &stored(checkpoint)->set;
    AUTO_BLOB struct blob *image =
        parcels->has_image
            ? blob_get_image(stored(checkpoint)->store, checkpoint->image_digest, NULL, err)
            : NULL;

    parcels->count = 1 + set->count - AT_LAYERS + parcels->has_image;
    if ((parcels->has_image && !image) || blob_verify(set->blobs[AT_MANIFEST], err) < 0)
        return -1;
    for (size_t i = 0; i < parcels->count; i++) {
        size_t at = blob_set_place_of_parcel(set, i);
        struct blob *blob = set->blobs[at];
        struct parcel *parcel = &parcels->items[i];

        *parcel = blob->parcel;
        if (parcel->digest[0])
            continue;
        if ((at >= AT_LAYERS ? blob_verify_again : blob_verify)(blob, err) < 0 ||
            pack(checkpoint, at, parcels->has_image, watch, context, parcel, err) < 0)
            return -1;
        if (at != AT_MANIFEST)
            blob_set_parcel(blob, parcel);
    }
    return 0;
}

/* Keeps a parcel's last byte back, so that no receiver takes a wrong one for whole. */
struct delivery {
    uint64_t left;
    uint8_t last;
    transfer_write write;
    void *context;
};

static int deliver(void *context, const void *data, size_t size, struct error *err)
{
    struct delivery *delivery = context;

    delivery->last = ((const uint8_t *)data)[size - 1];
    size = MIN(size, delivery->left);
    delivery->left -= size;
    return size > 0 ? delivery->write(delivery->context, data, size, err) : 0;
}

int store_send_parcel(struct checkpoint *checkpoint, const struct parcels *parcels, size_t index,
                      transfer_write write, void *context, struct error *err)
{
    const struct parcel *listed = &parcels->items[index];
    const struct blob_set *set = &stored(checkpoint)->set;
    size_t at = blob_set_place_of_parcel(set, index);
    struct delivery delivery = {.left = listed->size - 1, .write = write, .context = context};
    struct parcel actual;

    if (pack(checkpoint, at, parcels->has_image, deliver, &delivery, &actual, err) < 0)
        return -1;
    if (strcmp(actual.digest, listed->digest) == 0)
        return write(context, &delivery.last, 1, err);
    blob_set_parcel(set->blobs[at], &(struct parcel){0});
    return error_set(err, ERROR_CONFLICT, "%s %s no longer packs as it did",
                     blob_noun(set->blobs[at]), set->blobs[at]->id);
}
