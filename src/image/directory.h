/*
 * The contents of ext4 directories (Documentation/filesystems/ext4/directory.rst in the kernel).
 *
 * libext2fs adds one name at a time, searching the directory for each. Here all the names are known
 * at once, so they are sorted by hash and written in one pass, with the index that keeps a guest's
 * lookups from reading the whole directory.
 */
#pragma once

#include "base/error.h"
#include "image/spool.h"
#include "image/tree.h"

/*
 * Appends a folder's blocks to the spool and sets its inode's `data`. The folder, its parent and
 * its children must have their inode numbers. A result of more than one block is a hash tree, made
 * with the signed half-MD4 hash and its default seed.
 */
int directory_write(const struct tree_entry *folder, struct spool *spool, struct error *err);
