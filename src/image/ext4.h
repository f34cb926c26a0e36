/*
 * Wraps a read-only ext4 filesystem around the file contents that are already in the spool.
 *
 *     superblock, group descriptors | files | directories, long symlinks | bitmaps, inode tables |
 *     blocks for extended attributes and for the extents of huge files | zeros
 *
 * With no backup superblocks and all groups in one flexible group, nothing interrupts the files, so
 * each is contiguous. There is no journal, and no inline data, which DAX cannot map. The same tree
 * always gives the same bytes.
 */
#pragma once

#include "base/error.h"
#include "image/spool.h"
#include "image/tree.h"

enum {
    /* Raise this with any change to the bytes that an archive gives: cached images depend on it. */
    EXT4_FORMAT_VERSION = 2,
    EXT4_IMAGE_ALIGNMENT = 2 * MIB, /* a guest maps persistent memory in units of this size */
};

/* Refuses extended attributes that ext4 has no room for, and malformed access control lists. */
int ext4_check_xattrs(const struct tree_inode *inode, struct error *err);

/* Finishes the spool's file and gives its size. Neither tree nor spool is of use afterwards. */
int ext4_write(struct tree *tree, struct spool *spool, uint64_t *size, struct error *err);
