#include "image/directory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <ext2fs/ext2fs.h>

#include "base/alloc.h"

enum {
    RECORD_HEADER_SIZE = 8,
    DOT_RECORDS_SIZE = 2 * (RECORD_HEADER_SIZE + EXT2_DIR_PAD),
    ROOT_INDEX_OFFSET = DOT_RECORDS_SIZE + sizeof(struct ext2_dx_root_info),
    NODE_INDEX_OFFSET = RECORD_HEADER_SIZE,
    ROOT_CAPACITY = (SPOOL_BLOCK_SIZE - ROOT_INDEX_OFFSET) / sizeof(struct ext2_dx_entry),
    NODE_CAPACITY = (SPOOL_BLOCK_SIZE - NODE_INDEX_OFFSET) / sizeof(struct ext2_dx_entry),
    HASH_CONTINUES = 1, /* in an index entry: the block before ends with the same hash */
};

struct name {
    const struct tree_entry *entry;
    ext2_dirhash_t hash;
};

struct block {
    uint8_t bytes[SPOOL_BLOCK_SIZE];
    size_t used;
    size_t last_record;
};

static size_t record_size(const char *name)
{
    return EXT2_DIR_REC_LEN(strlen(name));
}

static unsigned file_type(uint32_t mode)
{
    switch (mode & S_IFMT) {
    case S_IFDIR:
        return EXT2_FT_DIR;
    case S_IFLNK:
        return EXT2_FT_SYMLINK;
    case S_IFCHR:
        return EXT2_FT_CHRDEV;
    case S_IFBLK:
        return EXT2_FT_BLKDEV;
    case S_IFIFO:
        return EXT2_FT_FIFO;
    default:
        return EXT2_FT_REG_FILE;
    }
}

static void set_record_length(struct block *block, size_t record, size_t length)
{
    uint16_t field = (uint16_t)length;

    memcpy(block->bytes + record + offsetof(struct ext2_dir_entry_2, rec_len), &field,
           sizeof(field));
}

/* A block's last record reaches to its end. A null inode makes a record that readers skip. */
static void add_record(struct block *block, const char *name, const struct tree_inode *inode)
{
    struct ext2_dir_entry_2 header = {
        .inode = inode ? inode->number : 0,
        .rec_len = (uint16_t)(SPOOL_BLOCK_SIZE - block->used),
        .name_len = (uint8_t)strlen(name),
        .file_type = inode ? (uint8_t)file_type(inode->mode) : EXT2_FT_UNKNOWN,
    };

    set_record_length(block, block->last_record, block->used - block->last_record);
    memcpy(mempcpy(block->bytes + block->used, &header, RECORD_HEADER_SIZE), name, header.name_len);
    block->last_record = block->used;
    block->used += record_size(name);
}

static void add_dot_records(struct block *block, const struct tree_entry *folder)
{
    add_record(block, ".", folder->inode);
    add_record(block, "..", folder->parent->inode);
}

/* An index's first entry needs no hash, and has the index's capacity and length in its place. */
static void add_index(struct block *block, size_t offset, const struct ext2_dx_entry *entries,
                      size_t count)
{
    struct ext2_dx_countlimit header = {
        .limit = (uint16_t)((SPOOL_BLOCK_SIZE - offset) / sizeof(*entries)),
        .count = (uint16_t)count,
    };

    memcpy(block->bytes + offset, entries, count * sizeof(*entries));
    memcpy(block->bytes + offset, &header, sizeof(header));
}

static int write_block(struct block *block, struct spool *spool, struct error *err)
{
    int result = spool_append(spool, block->bytes, sizeof(block->bytes), err);

    memset(block, 0, sizeof(*block));
    return result;
}

static int compare_hashes(const void *left, const void *right)
{
    const struct name *a = left, *b = right;

    return a->hash != b->hash ? (a->hash > b->hash) - (a->hash < b->hash)
                              : strcmp(a->entry->name, b->entry->name);
}

static struct name *names_by_hash(const struct tree_entry *folder, size_t count)
{
    struct name *names = alloc_array(count, sizeof(*names)), *name = names;
    const struct tree_entry *child;

    TAILQ_FOREACH (child, &folder->children, siblings) {
        name->entry = child;
        ext2fs_dirhash(EXT2_HASH_HALF_MD4, child->name, (int)strlen(child->name), NULL, &name->hash,
                       NULL);
        name++;
    }
    qsort(names, count, sizeof(*names), compare_hashes);
    return names;
}

/* Divides the names among leaves as write_leaves will, and makes an index entry for each leaf. */
static size_t index_leaves(const struct name *names, size_t count, struct ext2_dx_entry *leaves)
{
    size_t leaf_count = 0, used = SPOOL_BLOCK_SIZE;

    for (size_t i = 0; i < count; i++) {
        size_t size = record_size(names[i].entry->name);
        if (used + size > SPOOL_BLOCK_SIZE) {
            leaves[leaf_count].block = (uint32_t)(1 + leaf_count);
            leaves[leaf_count].hash = names[i].hash;
            if (i > 0 && names[i - 1].hash == names[i].hash)
                leaves[leaf_count].hash |= HASH_CONTINUES;
            leaf_count++;
            used = 0;
        }
        used += size;
    }
    return leaf_count;
}

static int write_leaves(const struct name *names, size_t count, struct spool *spool,
                        struct error *err)
{
    struct block block = {0};

    for (size_t i = 0; i < count; i++) {
        const struct tree_entry *entry = names[i].entry;
        if (block.used + record_size(entry->name) > SPOOL_BLOCK_SIZE &&
            write_block(&block, spool, err) < 0)
            return -1;
        add_record(&block, entry->name, entry->inode);
    }
    return write_block(&block, spool, err);
}

static int write_root(const struct tree_entry *folder, const struct ext2_dx_entry *entries,
                      size_t count, uint8_t levels_below, struct spool *spool, struct error *err)
{
    struct block block = {0};
    struct ext2_dx_root_info info = {
        .hash_version = EXT2_HASH_HALF_MD4,
        .info_length = sizeof(info),
        .indirect_levels = levels_below,
    };

    add_dot_records(&block, folder);
    memcpy(block.bytes + DOT_RECORDS_SIZE, &info, sizeof(info));
    add_index(&block, ROOT_INDEX_OFFSET, entries, count);
    return write_block(&block, spool, err);
}

static int write_nodes(const struct ext2_dx_entry *leaves, size_t leaf_count, struct spool *spool,
                       struct error *err)
{
    struct block block = {0};

    for (size_t first = 0; first < leaf_count; first += NODE_CAPACITY) {
        add_record(&block, "", NULL);
        add_index(&block, NODE_INDEX_OFFSET, leaves + first,
                  MIN(leaf_count - first, NODE_CAPACITY));
        if (write_block(&block, spool, err) < 0)
            return -1;
    }
    return 0;
}

/* The root comes first, then the leaves, then a level of nodes if the root cannot list them all. */
static int write_hash_tree(const struct tree_entry *folder, size_t count, struct spool *spool,
                           struct error *err)
{
    AUTO_FREE struct name *names = names_by_hash(folder, count);
    AUTO_FREE struct ext2_dx_entry *leaves = alloc_array(count, sizeof(*leaves));
    size_t leaf_count = index_leaves(names, count, leaves);

    if (leaf_count <= ROOT_CAPACITY) {
        if (write_root(folder, leaves, leaf_count, 0, spool, err) < 0)
            return -1;
        return write_leaves(names, count, spool, err);
    }

    struct ext2_dx_entry nodes[ROOT_CAPACITY];
    size_t node_count = howmany(leaf_count, NODE_CAPACITY);
    if (node_count > ROOT_CAPACITY)
        return error_set(err, ERROR_TOO_LARGE, "a folder of %zu files is more than ext4 can hold",
                         count);
    for (size_t i = 0; i < node_count; i++) {
        nodes[i].block = (uint32_t)(1 + leaf_count + i);
        nodes[i].hash = leaves[i * NODE_CAPACITY].hash;
    }
    if (write_root(folder, nodes, node_count, 1, spool, err) < 0 ||
        write_leaves(names, count, spool, err) < 0)
        return -1;
    return write_nodes(leaves, leaf_count, spool, err);
}

static int write_single_block(const struct tree_entry *folder, struct spool *spool,
                              struct error *err)
{
    struct block block = {0};
    const struct tree_entry *child;

    add_dot_records(&block, folder);
    TAILQ_FOREACH (child, &folder->children, siblings)
        add_record(&block, child->name, child->inode);
    return write_block(&block, spool, err);
}

int directory_write(const struct tree_entry *folder, struct spool *spool, struct error *err)
{
    size_t count = 0, size = DOT_RECORDS_SIZE;
    const struct tree_entry *child;

    TAILQ_FOREACH (child, &folder->children, siblings) {
        size += record_size(child->name);
        count++;
    }
    int result = size <= SPOOL_BLOCK_SIZE ? write_single_block(folder, spool, err)
                                          : write_hash_tree(folder, count, spool, err);
    return result < 0 ? -1 : spool_end_file(spool, &folder->inode->data, err);
}
