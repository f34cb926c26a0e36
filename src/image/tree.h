/*
 * An image's files and folders, in memory, as layers are applied one over another. The rules are
 * those of the OCI image specification's layer.md.
 *
 * Every path is looked up in this tree and nowhere else. ".." stops at its root, and so does a
 * symlink, absolute or not: that is why no archive can name a file of the host.
 *
 * The tree owns its entries, and entries share their inodes by count.
 */
#pragma once

#include <stdint.h>
#include <sys/queue.h>
#include <time.h>

#include "base/error.h"
#include "image/limits.h"
#include "image/spool.h"

struct tree_xattr {
    char *name;
    void *value;
    size_t size;
};

struct tree_inode {
    uint32_t mode, uid, gid;
    uint32_t device_major, device_minor;
    struct timespec mtime;
    struct spool_range data;
    char *target; /* of a symlink */
    struct tree_xattr *xattrs;
    size_t xattr_count;
    uint32_t names;  /* entries that refer to it */
    uint32_t number; /* zero until the filesystem's writer gives it one */
};

struct tree_entry {
    const char *name; /* first, so that a pointer to a name serves as a key of `index` */
    struct tree_inode *inode;
    struct tree_entry *parent; /* the root's is the root */
    void *index;               /* the children by name, for tsearch(3) */
    TAILQ_HEAD(, tree_entry) children;
    TAILQ_ENTRY(tree_entry) siblings;
    uint16_t depth;
    uint16_t layer;        /* the last to write this entry or anything below it */
    uint16_t opaque_layer; /* the last to hide this folder's older contents */
};

struct tree {
    const struct image_limits *limits;
    struct tree_entry *root;
    uint16_t layer;
    uint32_t entries; /* ever made, and so at least as many as exist */
    uint64_t metadata_bytes;
};

struct tree_inode *tree_inode_new(uint32_t mode);
void tree_inode_free(struct tree_inode *inode);

void tree_init(struct tree *tree, const struct image_limits *limits);
void tree_clear(struct tree *tree);

/* From here on, all that the tree holds belongs to lower layers. */
void tree_begin_layer(struct tree *tree);

/*
 * Puts an inode at a path, making any missing parents. A folder over a folder changes only its
 * attributes; anything else replaces what was there. Takes the inode, even on failure.
 */
int tree_add(struct tree *tree, const char *path, struct tree_inode *inode, struct error *err);

/* Makes `path` another name of the file at `existing`. */
int tree_link(struct tree *tree, const char *path, const char *existing, struct error *err);

/* Remove what lower layers put at a path, or anywhere in its folder. It need not exist. */
int tree_hide(struct tree *tree, const char *path, struct error *err);
int tree_hide_siblings(struct tree *tree, const char *path, struct error *err);

/* The inode that a path leads to, following symlinks, or NULL. */
const struct tree_inode *tree_find(struct tree *tree, const char *path);
