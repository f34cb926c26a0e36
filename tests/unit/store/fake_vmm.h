/*
 * Stands in for a VMM and the daemon around it: it starts from the store's files, changes pages,
 * and saves as vmm_protocol.h says. Each page is one 64-bit tag over and over, so the model of a
 * machine is two arrays.
 */
#pragma once

#include "format/stack.h"
#include "format/top_layer.h"
#include "store/store.h"

enum {
    FAKE_PAGES = 256,
    FAKE_DISK_STRIDE = 61, /* page N of the model is this many times N on the disk */
};

#define FAKE_SHAPE ((struct shape){1, SHAPE_MIN_MEMORY_MIB, SHAPE_MIN_DISK_MIB})

struct fake_content {
    uint64_t memory[FAKE_PAGES];
    uint64_t disk[FAKE_PAGES];
};

struct fake_vmm {
    struct store *store;
    struct id machine;
    struct id sandbox;
    struct checkpoint *base; /* held */
    struct fake_content content;
    uint64_t written_pages; /* to layers, by all saves */

    /* For playing a hostile VMM: called with all written but the manifest. */
    void (*before_answer)(struct manifest *manifest, const struct save_files *files);

    char image_digest[DIGEST_TEXT_SIZE];
    struct stack memory;
    struct stack disk;
    bool is_dirty[FAKE_PAGES];
    struct top_layer top;
    struct id top_id;
    int top_reader;
};

/* Reads its content from the files. `image_digest` matters only without a base. */
int fake_vmm_start(struct fake_vmm *vmm, struct store *store, const char *image_digest,
                   struct checkpoint *base, bool disk_only, struct error *err);

/* A tag of 0 frees the page, or discards the block. */
void fake_write_memory(struct fake_vmm *vmm, size_t page, uint64_t tag);
void fake_write_disk(struct fake_vmm *vmm, size_t page, uint64_t tag);
void fake_scribble(struct fake_vmm *vmm, size_t pages);

/* On success the new checkpoint is its base. */
int fake_save(struct fake_vmm *vmm, struct error *err);

/* Stores a sandbox that has this machine and its base. */
int fake_put(struct fake_vmm *vmm, bool durable, struct error *err);

/* Saves, puts and keeps, as the daemon does for a user's checkpoint. */
int fake_checkpoint(struct fake_vmm *vmm, const char *name, struct error *err);

struct save_origin fake_origin(const struct fake_vmm *vmm);

/* The first leaves the machine's folder, as a crash does. The second removes it and the sandbox. */
void fake_kill(struct fake_vmm *vmm);
void fake_remove(struct fake_vmm *vmm);

/* Fails unless a machine that starts from the checkpoint has this content, or only its disk. */
void assert_restores(struct store *store, struct checkpoint *checkpoint,
                     const struct fake_content *content);
void assert_disk_restores(struct store *store, struct checkpoint *checkpoint,
                          const struct fake_content *content);
