/*
 * The bytes of one tar, read from a descriptor and decompressed if they are gzip or zstd.
 *
 * libarchive could decompress as well as parse, but it does not check gzip's checksums, and a
 * layer's diff ID and the limit on size apply to the bytes between the two steps. The source
 * borrows its descriptor.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "image/digest.h"
#include "image/spool.h"

struct source;

/* Decompressed bytes, counted over all the sources of an import. */
struct source_budget {
    uint64_t used;
    uint64_t limit;
};

/*
 * Reads `range` of the file, or, if that is NULL, a file or a pipe to its end. If `diff_id` is not
 * NULL, source_finish() checks all that came out against it.
 */
struct source *source_open(int fd, const struct spool_range *range, const struct digest *diff_id,
                           struct source_budget *budget);

/* Lends the next bytes until the next call, and returns how many; 0 at the end. */
ssize_t source_read(struct source *source, const void **data, struct error *err);

/* Reads whatever follows the tar's last entry, and checks the diff ID. */
int source_finish(struct source *source, struct error *err);

void source_close(struct source **source);
