/*
 * A checkpoint's manifest: the machine's state, and the tables that lay its memory and disk out
 * over layers. A layer is a file of raw pages that never changes once sealed. docs/formats.md
 * defines the bytes.
 *
 * A VMM writes a manifest, and the store checks it, adds what the checkpoint needs from outside,
 * and writes it again.
 */
#pragma once

#include "base/buffer.h"
#include "base/id.h"
#include "format/extent.h"

enum {
    MANIFEST_MAX_LAYERS = 64,
    MANIFEST_MAX_MEMORY_EXTENTS = 16384,
    MANIFEST_MAX_DISK_EXTENTS = 15 * 1024 * 1024,
    MANIFEST_MAX_STATE_SIZE = 1 * MIB,
    MANIFEST_MAX_SIZE = 256 * MIB,
    DIGEST_TEXT_SIZE = 65, /* SHA-256 in hex, with its NUL */

    SHAPE_MAX_CPUS = 8,
    SHAPE_MIN_MEMORY_MIB = 128,
    SHAPE_MAX_MEMORY_MIB = 16 * 1024,
    SHAPE_MIN_DISK_MIB = 64,
    SHAPE_MAX_DISK_MIB = 256 * 1024,
};

/* A machine's sizes. */
struct shape {
    uint32_t cpus;
    uint32_t memory_mib;
    uint32_t disk_mib;
};

/* A zeroed manifest is empty, and describes a blank disk and no machine. */
struct manifest {
    struct shape shape;
    uint64_t image_size;
    bool image_dax;

    struct id layers[MANIFEST_MAX_LAYERS];
    size_t layer_count;
    struct extent_table memory;
    struct extent_table disk;

    char cpu[128];       /* the host's, for people to read; `state` holds what is compared */
    struct buffer state; /* of KVM and the devices; only a VMM reads it */

    /* Filled in by the store. */
    char image_digest[DIGEST_TEXT_SIZE];
    char kernel_digest[DIGEST_TEXT_SIZE]; /* of the kernel and agent that are in its memory */
    uint32_t agent_version;
};

#define AUTO_MANIFEST AUTO(manifest_free)

/* ERROR_INVALID, naming the size and its range, if one is out of range. */
int shape_check(const struct shape *shape, struct error *err);
bool shape_equal(const struct shape *a, const struct shape *b);

void manifest_encode(const struct manifest *manifest, struct buffer *out);

/*
 * Accepts hostile bytes. On success the tables are well-formed, lie within the shape, and name only
 * listed layers, and each layer is used by exactly one of them. Fails with ERROR_CORRUPT, or
 * ERROR_INCOMPATIBLE for a newer format, and then leaves `manifest` empty.
 */
int manifest_decode(struct bytes encoded, struct manifest *manifest, struct error *err);

/* Reads and decodes a whole file, with fstat() and pread(). */
int manifest_read(int fd, struct manifest *manifest, struct error *err);

/* For each layer, how many pages long it must be. */
void manifest_layer_ends(const struct manifest *manifest, uint64_t ends[MANIFEST_MAX_LAYERS]);

/* For each layer, how many pages the tables have in it. */
void manifest_layer_pages(const struct manifest *manifest, uint64_t pages[MANIFEST_MAX_LAYERS]);

/* Checks that each extent lies within its layer. `fds` are the layers, in order. */
int manifest_check_layers(const struct manifest *manifest, const int *fds, struct error *err);

/* Leaves only the disk, and its layers in the order that they had. */
void manifest_drop_memory(struct manifest *manifest);

/* Whether this is 64 lower-case hex digits, and so safe as a file name. It may be NULL. */
bool manifest_is_digest(const char *text);

void manifest_free(struct manifest *manifest);
