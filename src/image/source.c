#include "image/source.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include <archive.h>

#include "base/alloc.h"

struct source {
    int fd;
    bool is_stream;
    struct spool_range rest;
    struct archive *decoder; /* NULL until the first read */
    bool ended;
    uint64_t *budget;
    const struct digest *diff_id;
    EVP_MD_CTX *hash; /* only with a diff ID */
    uint8_t buffer[SPOOL_BUFFER_SIZE];
};

struct source *source_open(int fd, const struct spool_range *range, const struct digest *diff_id,
                           uint64_t *budget)
{
    struct source *source = NEW(struct source);

    source->fd = fd;
    source->is_stream = !range;
    if (range)
        source->rest = *range;
    source->budget = budget;
    source->diff_id = diff_id;
    source->hash = diff_id ? digest_start() : NULL;
    return source;
}

static ssize_t read_range(struct source *source)
{
    ssize_t size = pread(source->fd, source->buffer, MIN(source->rest.size, sizeof(source->buffer)),
                         (off_t)source->rest.offset);

    if (size > 0) {
        source->rest.offset += (uint64_t)size;
        source->rest.size -= (uint64_t)size;
    }
    return size;
}

static la_ssize_t read_compressed(struct archive *decoder, void *context, const void **data)
{
    struct source *source = context;
    ssize_t size = TEMP_FAILURE_RETRY(source->is_stream
                                          ? read(source->fd, source->buffer, sizeof(source->buffer))
                                          : read_range(source));

    if (size < 0)
        archive_set_error(decoder, errno, "%s", strerror(errno));
    *data = source->buffer;
    return size;
}

static int decoder_error(struct source *source, struct error *err)
{
    const char *reason = archive_error_string(source->decoder);

    return error_set(err, ERROR_INVALID, "cannot read or decompress the archive: %s",
                     reason ? reason : "it is cut short");
}

/* The "raw" format presents any bytes as a single entry, and "empty" no bytes as none. */
static int start_decoder(struct source *source, struct error *err)
{
    struct archive_entry *entry;

    source->decoder = archive_read_new();
    if (!source->decoder || archive_read_support_filter_gzip(source->decoder) != ARCHIVE_OK ||
        archive_read_support_filter_zstd(source->decoder) != ARCHIVE_OK ||
        archive_read_support_format_raw(source->decoder) != ARCHIVE_OK ||
        archive_read_support_format_empty(source->decoder) != ARCHIVE_OK)
        return error_set(err, ERROR_INTERNAL, "libarchive was built without gzip or zstd");
    if (archive_read_open(source->decoder, source, NULL, read_compressed, NULL) != ARCHIVE_OK)
        return decoder_error(source, err);

    int status = archive_read_next_header(source->decoder, &entry);
    source->ended = status == ARCHIVE_EOF;
    return status == ARCHIVE_OK || source->ended ? 0 : decoder_error(source, err);
}

ssize_t source_read(struct source *source, const void **data, struct error *err)
{
    size_t size;
    la_int64_t offset;

    if (!source->decoder && start_decoder(source, err) < 0)
        return -1;
    if (source->ended)
        return 0;

    int status = archive_read_data_block(source->decoder, data, &size, &offset);
    source->ended = status == ARCHIVE_EOF;
    if (source->ended)
        return 0;
    if (status != ARCHIVE_OK)
        return decoder_error(source, err);
    if (size > *source->budget)
        return error_set(err, ERROR_TOO_LARGE, "the archive decompresses to more than the limit");
    *source->budget -= size;
    if (source->hash)
        digest_add(source->hash, *data, size);
    return (ssize_t)size;
}

int source_finish(struct source *source, struct error *err)
{
    const void *data;

    while (!source->ended)
        if (source_read(source, &data, err) < 0)
            return -1;
    if (!source->diff_id)
        return 0;

    struct digest actual = digest_finish(TAKE(source->hash));
    return digest_check(&actual, source->diff_id, "diff ID", err);
}

void source_close(struct source **source)
{
    archive_read_free((*source)->decoder);
    EVP_MD_CTX_free((*source)->hash);
    free(TAKE(*source));
}
