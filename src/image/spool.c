#include "image/spool.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"

static void move_to(struct spool *spool, uint64_t offset)
{
    spool->written = spool->file_start = offset;
    spool->buffered = 0;
}

int spool_start(struct spool *spool, int fd, uint64_t max_bytes, struct error *err)
{
    spool->fd = fd;
    spool->max_bytes = max_bytes;
    move_to(spool, SPOOL_FIRST_BLOCK * SPOOL_BLOCK_SIZE);
    return ftruncate(fd, 0) < 0 ? error_errno(err, "emptying the image") : 0;
}

static int write_buffer(struct spool *spool, struct error *err)
{
    if (fd_pwrite_all(spool->fd, spool->buffer, spool->buffered, spool->written, err) < 0)
        return error_wrap(err, "writing the image");
    spool->written += spool->buffered;
    spool->buffered = 0;
    return 0;
}

int spool_append(struct spool *spool, const void *data, uint64_t size, struct error *err)
{
    if (size > spool->max_bytes || spool->written + spool->buffered > spool->max_bytes - size)
        return error_set(err, ERROR_TOO_LARGE, "the image exceeds the limit of %" PRIu64 " MiB",
                         spool->max_bytes / MIB);

    for (uint64_t done = 0; done < size;) {
        size_t piece = MIN(size - done, sizeof(spool->buffer) - spool->buffered);
        if (data)
            memcpy(spool->buffer + spool->buffered, (const uint8_t *)data + done, piece);
        else
            memset(spool->buffer + spool->buffered, 0, piece);
        spool->buffered += piece;
        done += piece;
        if (spool->buffered == sizeof(spool->buffer) && write_buffer(spool, err) < 0)
            return -1;
    }
    return 0;
}

int spool_end_file(struct spool *spool, struct spool_range *range, struct error *err)
{
    range->offset = spool->file_start;
    range->size = spool->written + spool->buffered - spool->file_start;

    uint64_t padded = spool_blocks_for(range->size) * SPOOL_BLOCK_SIZE;
    spool->file_start += padded;
    return spool_append(spool, NULL, padded - range->size, err);
}

int spool_flush(struct spool *spool, struct error *err)
{
    if (write_buffer(spool, err) < 0)
        return -1;
    if (ftruncate(spool->fd, (off_t)spool->written) < 0)
        return error_errno(err, "resizing the image");
    return 0;
}

/* Going forwards is safe, because the copy always lies before the original. */
static int copy_down(struct spool *spool, uint64_t from, uint64_t size, struct error *err)
{
    for (uint64_t done = 0; done < size; done += sizeof(spool->buffer)) {
        spool->buffered = MIN(size - done, sizeof(spool->buffer));
        if (fd_pread_all(spool->fd, spool->buffer, spool->buffered, from + done, err) < 0)
            return error_wrap(err, "reading the image back");
        if (write_buffer(spool, err) < 0)
            return -1;
    }
    return 0;
}

static int compare_offsets(const void *left, const void *right)
{
    const struct spool_range *const *a = left, *const *b = right;

    return ((*a)->offset > (*b)->offset) - ((*a)->offset < (*b)->offset);
}

int spool_keep_only(struct spool *spool, struct spool_range **ranges, size_t count,
                    struct error *err)
{
    if (spool_flush(spool, err) < 0)
        return -1;
    qsort(ranges, count, sizeof(struct spool_range *), compare_offsets);

    move_to(spool, SPOOL_FIRST_BLOCK * SPOOL_BLOCK_SIZE);
    for (size_t i = 0; i < count; i++) {
        uint64_t from = ranges[i]->offset, to = spool->written;
        uint64_t size = spool_blocks_for(ranges[i]->size) * SPOOL_BLOCK_SIZE;

        if (from != to && copy_down(spool, from, size, err) < 0)
            return -1;
        ranges[i]->offset = to;
        move_to(spool, to + size);
    }
    return 0;
}
