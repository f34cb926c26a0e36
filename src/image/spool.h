/*
 * The output file, seen as a run of block-aligned files that only grows at its end.
 *
 * File contents go straight from the tar to where the filesystem will want them, so an import needs
 * no scratch space, and its memory does not depend on how big the files are. The blocks before
 * SPOOL_FIRST_BLOCK are left for ext4's superblock and group descriptors.
 *
 * The spool borrows its descriptor.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum {
    SPOOL_BLOCK_SIZE = 4096,
    SPOOL_FIRST_BLOCK = 8,
    SPOOL_BUFFER_SIZE = 256 * KIB,
};

/* One file's contents, in bytes. The offset is a multiple of the block size. */
struct spool_range {
    uint64_t offset;
    uint64_t size;
};

struct spool {
    int fd;
    uint64_t max_bytes;
    uint64_t file_start; /* of the file being appended to */
    uint64_t written;    /* the offset at which the buffer belongs */
    size_t buffered;
    uint8_t buffer[SPOOL_BUFFER_SIZE];
};

static inline uint64_t spool_blocks_for(uint64_t bytes)
{
    return (bytes + SPOOL_BLOCK_SIZE - 1) / SPOOL_BLOCK_SIZE;
}

/* Empties the file. */
int spool_start(struct spool *spool, int fd, uint64_t max_bytes, struct error *err);

/* Adds to the current file. A null `data` stands for zeros. */
int spool_append(struct spool *spool, const void *data, uint64_t size, struct error *err);

/* Pads the current file to a whole block, says where it is, and starts the next. */
int spool_end_file(struct spool *spool, struct spool_range *range, struct error *err);

/* Makes all that was appended readable from the descriptor, and the end of the file. */
int spool_flush(struct spool *spool, struct error *err);

/* Drops every file but these, closing the gaps and updating the ranges. Sorts the array. */
int spool_keep_only(struct spool *spool, struct spool_range **ranges, size_t count,
                    struct error *err);
