/*
 * The file that takes a running guest's disk writes. It is sparse: block N of the disk lies at page
 * N. After the last block come a header page and a map, with two bits for each block, that says
 * which were written or discarded. The map is kept current, so the disk survives its VMM. Once
 * sealed, the file is a layer like any other.
 *
 * A block's data is written before the map names it, and the map is changed with pwrite(), never
 * through a mapping, so that a full host disk is an error and not a signal.
 */
#pragma once

#include <stdbool.h>

#include "format/extent.h"

enum block_state {
    BLOCK_UNTOUCHED, /* the layers below decide */
    BLOCK_WRITTEN,
    BLOCK_ZERO,
};

/* The writer's side. Its memory follows the parts of the disk that were touched. */
struct top_layer {
    int fd;
    uint32_t block_count;
    bool has_header;
    uint8_t **map; /* a copy of each page of the map; NULL while it is all BLOCK_UNTOUCHED */
};

/* Takes `fd`, an empty file, and leaves it empty until something changes. */
void top_layer_open(struct top_layer *top, int fd, uint32_t disk_mib);
void top_layer_close(struct top_layer *top);

/* Returns the state of `block`, and cuts `*count` down to the blocks in a row that share it. */
enum block_state top_layer_run(const struct top_layer *top, uint32_t block, uint32_t *count);

/*
 * Records a new state: BLOCK_WRITTEN once the data is in the file, or one of the others, which give
 * the blocks' space back. After a failure each block has its old content, or its new, or zeros.
 */
int top_layer_mark(struct top_layer *top, uint32_t block, uint32_t count, enum block_state state,
                   struct error *err);

/* Adds the map to an empty table as changes for extent_table_overlay(), in layer 0. */
void top_layer_changes(const struct top_layer *top, struct extent_table *changes);

/*
 * Reads the map of a disk of `disk_mib` as changes for extent_table_overlay(), in `layer` or
 * EXTENT_ZERO. The file is hostile. An empty file has no changes.
 */
int top_layer_read_changes(int fd, uint32_t disk_mib, uint32_t layer, struct extent_table *changes,
                           struct error *err);
