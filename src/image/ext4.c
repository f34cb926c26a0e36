#include "image/ext4.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ext2fs/ext2fs.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include "base/alloc.h"
#include "base/text.h"
#include "image/directory.h"

enum {
    LOG_BLOCK_SIZE = 2, /* in the superblock's terms: 1024 << 2 */
    LOG_GROUPS_PER_FLEX = 10,
    BITMAPS_PER_GROUP = 2,
    INODE_SIZE = 256,
    INODE_EXTRA_SIZE = sizeof(struct ext2_inode_large) - EXT2_GOOD_OLD_INODE_SIZE,
    EXTENTS_IN_INODE = 4,
    ALIGNMENT_BLOCKS = EXT4_IMAGE_ALIGNMENT / SPOOL_BLOCK_SIZE,
    /* Each list of attributes ends with four zeros. In an inode it also starts with a magic. */
    XATTR_ROOM_IN_INODE = INODE_SIZE - sizeof(struct ext2_inode_large) - 2 * sizeof(uint32_t),
    XATTR_ROOM_IN_BLOCK = SPOOL_BLOCK_SIZE - sizeof(struct ext2_ext_attr_header) - sizeof(uint32_t),
    CREATION_TIME = 1, /* libext2fs would take zero to mean the present */
};

/* overlayfs tells its layers apart by UUID, so this must not be null. */
static const uint8_t IMAGE_UUID[16] = "hutch root image";

struct writer {
    struct spool *spool;
    struct tree_entry **files; /* one name of each inode, parents before children */
    size_t file_count;
    ext2_filsys fs;
};

static int library_error(errcode_t code, const char *doing, struct error *err)
{
    initialize_ext2_error_table();
    return error_set(err, ERROR_INTERNAL, "%s: %s", doing, error_message(code));
}

/* An upper bound, since ext4 stores a name's namespace as a number. */
static size_t xattrs_size(const struct tree_inode *inode)
{
    size_t size = 0;

    for (size_t i = 0; i < inode->xattr_count; i++)
        size += EXT2_EXT_ATTR_LEN(strlen(inode->xattrs[i].name)) +
                EXT2_EXT_ATTR_SIZE(inode->xattrs[i].size);
    return size;
}

/* libext2fs converts these lists to their form on disk, and trusts what it is given. */
static bool acl_is_valid(const struct tree_xattr *xattr)
{
    const struct posix_acl_xattr_header *header = xattr->value;
    const struct posix_acl_xattr_entry *entries = (const void *)(header + 1);

    if (xattr->size <= sizeof(*header) || (xattr->size - sizeof(*header)) % sizeof(*entries) != 0 ||
        header->a_version != POSIX_ACL_XATTR_VERSION)
        return false;
    for (size_t i = 0; i < (xattr->size - sizeof(*header)) / sizeof(*entries); i++)
        if (__builtin_popcount(entries[i].e_tag) != 1 || entries[i].e_tag > ACL_OTHER)
            return false;
    return true;
}

int ext4_check_xattrs(const struct tree_inode *inode, struct error *err)
{
    if (xattrs_size(inode) > XATTR_ROOM_IN_BLOCK)
        return error_set(err, ERROR_TOO_LARGE, "its extended attributes exceed the limit of 4 KiB");
    for (size_t i = 0; i < inode->xattr_count; i++) {
        const struct tree_xattr *xattr = &inode->xattrs[i];

        if (strlen(xattr->name) > IMAGE_MAX_NAME_BYTES)
            return error_set(err, ERROR_TOO_LARGE, "an extended attribute's name is too long");
        if (text_starts_with(xattr->name, "system.posix_acl_") && !acl_is_valid(xattr))
            return error_set(err, ERROR_INVALID, "its access control list is malformed");
    }
    return 0;
}

static bool is_short_symlink(const struct tree_inode *inode)
{
    return S_ISLNK(inode->mode) && strlen(inode->target) < EXT2_N_BLOCKS * sizeof(uint32_t);
}

/* Breadth first, so that the inodes of a folder's files share blocks. */
static void number_inodes(struct writer *writer, struct tree *tree)
{
    uint32_t number = EXT2_GOOD_OLD_FIRST_INO;
    struct tree_entry *child;

    writer->files = alloc_array(tree->entries, sizeof(struct tree_entry *));
    writer->files[writer->file_count++] = tree->root;
    tree->root->inode->number = EXT2_ROOT_INO;
    for (size_t i = 0; i < writer->file_count; i++) {
        TAILQ_FOREACH (child, &writer->files[i]->children, siblings) {
            if (child->inode->number == 0) {
                child->inode->number = number++;
                writer->files[writer->file_count++] = child;
            }
        }
    }
}

static int drop_deleted_data(struct writer *writer, struct error *err)
{
    AUTO_FREE struct spool_range **live =
        alloc_array(writer->file_count, sizeof(struct spool_range *));
    size_t count = 0;

    for (size_t i = 0; i < writer->file_count; i++)
        if (writer->files[i]->inode->data.size > 0)
            live[count++] = &writer->files[i]->inode->data;
    return spool_keep_only(writer->spool, live, count, err);
}

static int spool_folders_and_symlinks(struct writer *writer, struct error *err)
{
    for (size_t i = 0; i < writer->file_count; i++) {
        struct tree_inode *inode = writer->files[i]->inode;

        if (S_ISDIR(inode->mode) && directory_write(writer->files[i], writer->spool, err) < 0)
            return -1;
        if (S_ISLNK(inode->mode) && !is_short_symlink(inode) &&
            (spool_append(writer->spool, inode->target, strlen(inode->target), err) < 0 ||
             spool_end_file(writer->spool, &inode->data, err) < 0))
            return -1;
    }
    return spool_flush(writer->spool, err);
}

/* No fewer than the blocks that libext2fs will allocate for attributes and extent trees. */
static uint64_t count_spare_blocks(const struct writer *writer)
{
    uint64_t blocks = 0;

    for (size_t i = 0; i < writer->file_count; i++) {
        const struct tree_inode *inode = writer->files[i]->inode;

        blocks += xattrs_size(inode) > XATTR_ROOM_IN_INODE;
        blocks += spool_blocks_for(inode->data.size) / EXT_INIT_MAX_LEN / EXTENTS_IN_INODE;
    }
    return blocks;
}

static int start_filesystem(struct writer *writer, uint64_t blocks, uint32_t inodes,
                            struct error *err)
{
    struct ext2_super_block wanted = {
        .s_rev_level = EXT2_DYNAMIC_REV,
        .s_blocks_count = (uint32_t)blocks,
        .s_inodes_count = inodes,
        .s_log_block_size = LOG_BLOCK_SIZE,
        .s_log_groups_per_flex = LOG_GROUPS_PER_FLEX,
        .s_inode_size = INODE_SIZE,
        .s_feature_compat = EXT2_FEATURE_COMPAT_EXT_ATTR | EXT2_FEATURE_COMPAT_DIR_INDEX |
                            EXT4_FEATURE_COMPAT_SPARSE_SUPER2,
        .s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE | EXT3_FEATURE_INCOMPAT_EXTENTS |
                              EXT4_FEATURE_INCOMPAT_FLEX_BG,
        .s_feature_ro_compat =
            EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER | EXT2_FEATURE_RO_COMPAT_LARGE_FILE |
            EXT4_FEATURE_RO_COMPAT_DIR_NLINK | EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE,
    };
    char fd_name[sizeof("2147483647")];

    /* libext2fs takes the descriptor by its number, as text, and closes it. */
    int fd = fcntl(writer->spool->fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return error_errno(err, "duplicating the image's descriptor");
    snprintf(fd_name, sizeof(fd_name), "%d", fd);
    errcode_t code = ext2fs_initialize(fd_name, EXT2_FLAG_RW | EXT2_FLAG_64BITS, &wanted,
                                       unixfd_io_manager, &writer->fs);
    if (code)
        return library_error(code, "laying out the filesystem", err);

    struct ext2_super_block *super = writer->fs->super;
    writer->fs->now = super->s_mkfs_time = super->s_lastcheck = CREATION_TIME;
    super->s_def_hash_version = EXT2_HASH_HALF_MD4;
    super->s_flags = EXT2_FLAGS_SIGNED_HASH;
    memcpy(super->s_uuid, IMAGE_UUID, sizeof(super->s_uuid));
    return 0;
}

static uint64_t count_table_blocks(ext2_filsys fs)
{
    return (uint64_t)fs->group_desc_count * (BITMAPS_PER_GROUP + fs->inode_blocks_per_group);
}

/*
 * The tables' size depends on the filesystem's, and libext2fs drops a last group that it finds too
 * small, so this tries sizes in turn. A group has no more inodes than blocks.
 */
static int start_smallest_filesystem(struct writer *writer, struct error *err)
{
    uint32_t inodes = (uint32_t)(EXT2_GOOD_OLD_FIRST_INO + writer->file_count);
    uint64_t needed = spool_blocks_for(writer->spool->written) + count_spare_blocks(writer);
    uint64_t blocks = MAX(needed + spool_blocks_for((uint64_t)inodes * INODE_SIZE), inodes);

    for (blocks = roundup(blocks, ALIGNMENT_BLOCKS);; blocks += ALIGNMENT_BLOCKS) {
        if (start_filesystem(writer, blocks, inodes, err) < 0)
            return -1;
        if (writer->fs->desc_blocks >= SPOOL_FIRST_BLOCK)
            return error_set(err, ERROR_TOO_LARGE,
                             "the image is too large for its table of block groups");
        if (ext2fs_blocks_count(writer->fs->super) >= needed + count_table_blocks(writer->fs))
            return 0;
        ext2fs_free(writer->fs);
        writer->fs = NULL;
    }
}

static void place_tables(struct writer *writer)
{
    ext2_filsys fs = writer->fs;
    blk64_t next = spool_blocks_for(writer->spool->written);

    for (dgrp_t group = 0; group < fs->group_desc_count; group++) {
        ext2fs_block_bitmap_loc_set(fs, group, next++);
        ext2fs_inode_bitmap_loc_set(fs, group, next++);
        ext2fs_inode_table_loc_set(fs, group, next);
        next += fs->inode_blocks_per_group;
    }
    ext2fs_block_alloc_stats_range(fs, SPOOL_FIRST_BLOCK, (blk_t)(next - SPOOL_FIRST_BLOCK), +1);
    for (ext2_ino_t reserved = 1; reserved < EXT2_GOOD_OLD_FIRST_INO; reserved++)
        if (reserved != EXT2_ROOT_INO)
            ext2fs_inode_alloc_stats2(fs, reserved, +1, false);
}

/* A folder's count includes "." and each ".." below it. One stands for too many to count. */
static uint16_t count_links(const struct tree_entry *entry)
{
    uint32_t links = entry->inode->names + S_ISDIR(entry->inode->mode);
    const struct tree_entry *child;

    TAILQ_FOREACH (child, &entry->children, siblings)
        links += S_ISDIR(child->inode->mode);
    return links > EXT2_LINK_MAX ? 1 : (uint16_t)links;
}

/* Seconds are 32 signed bits, and two more in the extra word: the years 1901 to 2446. */
static void set_times(struct ext2_inode_large *disk, struct timespec time)
{
    int64_t latest = INT32_MAX + ((int64_t)EXT4_EPOCH_MASK << 32);
    int64_t seconds = MAX(INT32_MIN, MIN(time.tv_sec, latest));
    uint32_t epoch = (uint32_t)((seconds - INT32_MIN) >> 32);

    disk->i_mtime = disk->i_atime = disk->i_ctime = disk->i_crtime = (uint32_t)seconds;
    disk->i_mtime_extra = disk->i_atime_extra = disk->i_ctime_extra = disk->i_crtime_extra =
        epoch | (uint32_t)time.tv_nsec << EXT4_EPOCH_BITS;
}

/* The kernel's new_encode_dev(), which it reads from the second word if the first is zero. */
static void set_device(struct ext2_inode_large *disk, uint32_t major, uint32_t minor)
{
    disk->i_block[1] = (minor & 0xff) | major << 8 | (minor & ~0xffU) << 12;
}

static errcode_t set_extents(ext2_filsys fs, const struct tree_inode *inode,
                             struct ext2_inode *disk)
{
    uint64_t blocks = spool_blocks_for(inode->data.size);
    ext2_extent_handle_t extents;

    ext2fs_iblk_set(fs, disk, blocks);
    errcode_t code = ext2fs_extent_open2(fs, inode->number, disk, &extents);
    if (code)
        return code;
    for (uint64_t done = 0; done < blocks && !code; done += EXT_INIT_MAX_LEN) {
        struct ext2fs_extent extent = {
            .e_lblk = done,
            .e_pblk = inode->data.offset / SPOOL_BLOCK_SIZE + done,
            .e_len = (uint32_t)MIN(blocks - done, EXT_INIT_MAX_LEN),
        };
        code = ext2fs_extent_insert(extents, done ? EXT2_EXTENT_INSERT_AFTER : 0, &extent);
    }
    ext2fs_extent_free(extents);
    return code;
}

static errcode_t write_xattrs(ext2_filsys fs, const struct tree_inode *inode)
{
    struct ext2_xattr_handle *xattrs;
    errcode_t code = ext2fs_xattrs_open(fs, inode->number, &xattrs);

    if (code)
        return code;
    for (size_t i = 0; i < inode->xattr_count && !code; i++)
        code = ext2fs_xattr_set(xattrs, inode->xattrs[i].name, inode->xattrs[i].value,
                                inode->xattrs[i].size);
    ext2fs_xattrs_close(&xattrs);
    return code;
}

/*
 * DAX maps one page at each fault, and the page cache sixteen. So the few files that every program
 * maps as it starts are left to the cache, which clones share with their template.
 */
static bool suits_dax(const struct tree_entry *entry)
{
    static const char *const mapped_by_all[] = {
        "ld-linux-", "ld-musl-", "ld.so.cache", "libc.so.", "locale-archive",
    };

    if (!S_ISREG(entry->inode->mode))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(mapped_by_all); i++)
        if (text_starts_with(entry->name, mapped_by_all[i]))
            return false;
    return true;
}

static errcode_t write_inode(ext2_filsys fs, const struct tree_entry *entry)
{
    const struct tree_inode *inode = entry->inode;
    struct ext2_inode_large disk = {
        .i_mode = (uint16_t)inode->mode,
        .i_uid = (uint16_t)inode->uid,
        .i_gid = (uint16_t)inode->gid,
        .osd2.linux2.l_i_uid_high = (uint16_t)(inode->uid >> 16),
        .osd2.linux2.l_i_gid_high = (uint16_t)(inode->gid >> 16),
        .i_size = (uint32_t)inode->data.size,
        .i_size_high = (uint32_t)(inode->data.size >> 32),
        .i_links_count = count_links(entry),
        .i_extra_isize = INODE_EXTRA_SIZE,
    };
    errcode_t code = 0;

    set_times(&disk, inode->mtime);
    if (S_ISDIR(inode->mode) && inode->data.size > SPOOL_BLOCK_SIZE)
        disk.i_flags |= EXT2_INDEX_FL;
    if (suits_dax(entry))
        disk.i_flags |= FS_DAX_FL;
    if (is_short_symlink(inode)) {
        disk.i_size = (uint32_t)strlen(inode->target);
        memcpy(disk.i_block, inode->target, disk.i_size);
    } else if (S_ISCHR(inode->mode) || S_ISBLK(inode->mode)) {
        set_device(&disk, inode->device_major, inode->device_minor);
    } else if (!S_ISFIFO(inode->mode)) {
        code = set_extents(fs, inode, EXT2_INODE(&disk));
    }
    if (!code)
        code = ext2fs_write_inode_full(fs, inode->number, EXT2_INODE(&disk), sizeof(disk));
    if (!code && inode->xattr_count > 0)
        code = write_xattrs(fs, inode);
    ext2fs_inode_alloc_stats2(fs, inode->number, +1, S_ISDIR(inode->mode));
    return code;
}

static int write_metadata(struct writer *writer, uint64_t *size, struct error *err)
{
    *size = roundup(ext2fs_blocks_count(writer->fs->super), ALIGNMENT_BLOCKS) * SPOOL_BLOCK_SIZE;
    if (ftruncate(writer->spool->fd, (off_t)*size) < 0)
        return error_errno(err, "resizing the image");

    place_tables(writer);
    for (size_t i = 0; i < writer->file_count; i++) {
        errcode_t code = write_inode(writer->fs, writer->files[i]);
        if (code)
            return library_error(code, "writing an inode", err);
    }

    /* Whoever publishes the image syncs it. */
    errcode_t code = ext2fs_close2(writer->fs, EXT2_FLAG_FLUSH_NO_SYNC);
    if (code)
        return library_error(code, "writing the filesystem's tables", err);
    writer->fs = NULL;
    return 0;
}

static void writer_clear(struct writer *writer)
{
    if (writer->fs)
        ext2fs_free(writer->fs);
    free(writer->files);
}

int ext4_write(struct tree *tree, struct spool *spool, uint64_t *size, struct error *err)
{
    AUTO(writer_clear) struct writer writer = {.spool = spool};

    number_inodes(&writer, tree);
    if (drop_deleted_data(&writer, err) < 0 || spool_folders_and_symlinks(&writer, err) < 0 ||
        start_smallest_filesystem(&writer, err) < 0)
        return -1;
    return write_metadata(&writer, size, err);
}
