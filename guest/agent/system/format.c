/*
 * Makes ext4 on a disk that reads as zeros. Every block that is written is stored in a template,
 * so inode tables and the journal are left as they are, and marked as already cleared.
 */
#include <sys/types.h>

#include <ext2fs/ext2fs.h>

#include "agent/system/system.h"
#include "base/id.h"

enum {
    LOG_BLOCK_SIZE = 2, /* in KiB */
    LOG_GROUPS_PER_FLEX = 4,
    INODE_SIZE = 256,
    BYTES_PER_INODE = 16 * KIB,
    /* The journal is written round and round, so its size ends up in the layers. */
    LARGEST_JOURNAL_BLOCKS = 8192,
};

/* With meta_bg, the filesystem can grow to any size and needs no blocks set aside for that. */
static errcode_t initialize(const char *device, uint64_t size, ext2_filsys *fs)
{
    struct ext2_super_block wanted = {
        .s_rev_level = EXT2_DYNAMIC_REV,
        .s_log_block_size = LOG_BLOCK_SIZE,
        .s_log_groups_per_flex = LOG_GROUPS_PER_FLEX,
        .s_inode_size = INODE_SIZE,
        .s_inodes_count = (uint32_t)MIN(size / BYTES_PER_INODE, UINT32_MAX),
        .s_desc_size = EXT2_MIN_DESC_SIZE_64BIT,
        .s_feature_compat = EXT2_FEATURE_COMPAT_EXT_ATTR | EXT2_FEATURE_COMPAT_DIR_INDEX,
        .s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE | EXT2_FEATURE_INCOMPAT_META_BG |
                              EXT3_FEATURE_INCOMPAT_EXTENTS | EXT4_FEATURE_INCOMPAT_64BIT |
                              EXT4_FEATURE_INCOMPAT_FLEX_BG,
        .s_feature_ro_compat =
            EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER | EXT2_FEATURE_RO_COMPAT_LARGE_FILE |
            EXT4_FEATURE_RO_COMPAT_HUGE_FILE | EXT4_FEATURE_RO_COMPAT_GDT_CSUM |
            EXT4_FEATURE_RO_COMPAT_DIR_NLINK | EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE,
    };

    ext2fs_blocks_count_set(&wanted, size / SYSTEM_BLOCK_SIZE);
    return ext2fs_initialize(device, EXT2_FLAG_RW | EXT2_FLAG_64BITS, &wanted, unix_io_manager, fs);
}

static errcode_t populate(ext2_filsys fs)
{
    struct ext2_super_block *super = fs->super;
    int journal_blocks = ext2fs_default_journal_size(ext2fs_blocks_count(super));
    errcode_t code;

    random_fill(super->s_uuid, sizeof(super->s_uuid));
    random_fill(super->s_hash_seed, sizeof(super->s_hash_seed));
    super->s_def_hash_version = EXT2_HASH_HALF_MD4;
    super->s_max_mnt_count = -1;
    if (journal_blocks < 0)
        return EXT2_ET_TOOSMALL;
    if ((code = ext2fs_allocate_tables(fs)))
        return code;
    for (dgrp_t group = 0; group < fs->group_desc_count; group++) {
        ext2fs_bg_flags_set(fs, group, EXT2_BG_INODE_ZEROED);
        ext2fs_group_desc_csum_set(fs, group);
    }
    if ((code = ext2fs_mkdir(fs, EXT2_ROOT_INO, EXT2_ROOT_INO, NULL)))
        return code;
    for (ext2_ino_t reserved = 1; reserved < EXT2_FIRST_INODE(super); reserved++)
        if (reserved != EXT2_ROOT_INO)
            ext2fs_inode_alloc_stats2(fs, reserved, +1, false);
    return ext2fs_add_journal_inode(fs, (blk_t)MIN(journal_blocks, LARGEST_JOURNAL_BLOCKS),
                                    EXT2_MKJOURNAL_LAZYINIT | EXT2_MKJOURNAL_NO_MNT_CHECK);
}

int system_format_disk(const char *device, uint64_t size, struct error *err)
{
    ext2_filsys fs = NULL;
    errcode_t code = initialize(device, size, &fs);

    if (!code && (code = populate(fs)))
        ext2fs_free(fs);
    if (!code)
        code = ext2fs_close_free(&fs);
    if (!code)
        return 0;
    initialize_ext2_error_table();
    return error_set(err, ERROR_INTERNAL, "formatting %s: %s", device, error_message(code));
}
