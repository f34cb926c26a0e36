/*
 * The bytes of a checkpoint's manifest and of an exported checkpoint; docs/formats.md explains
 * them. Numbers are little-endian, and records are those of base/wire.h.
 *
 * A tag is never reused, and readers pass over those that they do not know. A change that an older
 * reader must not pass over raises the version.
 */
#pragma once

#include <stdint.h>

#define MANIFEST_MAGIC "HUTCHMAN"

enum {
    FORMAT_MAGIC_SIZE = 8,
    MANIFEST_VERSION = 1,
};

/* One record of enum manifest_field follows it, and ends the file. */
struct manifest_header {
    char magic[FORMAT_MAGIC_SIZE];
    uint32_t version;
    uint32_t size;     /* of the record */
    uint64_t checksum; /* XXH3-64 of the record */
};

/* Numbers, unless noted. */
enum manifest_field {
    MANIFEST_FIELD_CPUS = 1,
    MANIFEST_FIELD_MEMORY_MIB = 2,
    MANIFEST_FIELD_DISK_MIB = 3,
    MANIFEST_FIELD_IMAGE_SIZE = 4,
    MANIFEST_FIELD_IMAGE_DAX = 5,
    MANIFEST_FIELD_LAYER = 6,          /* string: an id; once for each layer, in order */
    MANIFEST_FIELD_MEMORY = 7,         /* extents, each four 32-bit numbers (format/extent.h) */
    MANIFEST_FIELD_DISK = 8,           /* likewise */
    MANIFEST_FIELD_CPU = 9,            /* string */
    MANIFEST_FIELD_STATE = 10,         /* the VMM's record; empty if there is only a disk */
    MANIFEST_FIELD_IMAGE_DIGEST = 11,  /* string */
    MANIFEST_FIELD_KERNEL_DIGEST = 12, /* string */
    MANIFEST_FIELD_AGENT_VERSION = 13,
};

/* ---- An export: one zstd stream that holds a header and then frames, in the order listed. */

#define EXPORT_MAGIC "HUTCHEXP"

enum {
    EXPORT_VERSION = 1,
    EXPORT_MAX_FRAME_SIZE = 2 * 1024 * 1024, /* but for the manifest */
    EXPORT_MAX_WINDOW_LOG = 23,
};

#define EXPORT_MAX_IMAGE_SIZE (UINT64_C(256) << 30)

struct export_header {
    char magic[FORMAT_MAGIC_SIZE];
    uint32_t version;
};

enum export_frame {
    EXPORT_CHECKPOINT = 1, /* a record of enum export_field */
    EXPORT_MANIFEST = 2,

    /* For each of the manifest's layers and then the image: any number of these, and the next. */
    EXPORT_PAGES = 3, /* a record of runs, each a 32-bit page number and whole pages, ascending */
    EXPORT_FILE_END = 4, /* string: the digest of the file that those pages make */

    EXPORT_END = 5,

    /* A parcel is a zstd stream of the frames up to the manifest, or of one file's after this. */
    EXPORT_FILE_SIZE = 6, /* number */
};

enum export_field {
    EXPORT_FIELD_NAME = 1,       /* string */
    EXPORT_FIELD_DETAILS = 2,    /* string: a JSON object */
    EXPORT_FIELD_IMAGE_SIZE = 3, /* number; absent if the image is not in the stream */
    EXPORT_FIELD_RUN = 4,        /* in EXPORT_PAGES */
};
