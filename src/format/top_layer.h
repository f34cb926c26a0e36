/*
 * The file that takes a running guest's disk writes. It is sparse: block N of the disk lies at page
 * N, and a map after the last block says which blocks were written or discarded. The map is kept
 * current, so the disk survives its VMM. Once sealed, the file is a layer like any other.
 */
#pragma once

#include "format/extent.h"

/*
 * Reads the map of a disk of `disk_mib` as changes for extent_table_overlay(), in `layer` or
 * EXTENT_ZERO. The file is hostile. An empty file has no changes.
 */
int top_layer_read_changes(int fd, uint32_t disk_mib, uint32_t layer, struct extent_table *changes,
                           struct error *err);
