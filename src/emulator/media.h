/* The files that the emulated host boots from, which are kept in STATE/emulator. */
#pragma once

#include "config/config.h"
#include "emulator/protocol.h"

#define MEDIA_DISK "disk.img"
#define MEDIA_INITRD "initrd"
#define MEDIA_IMAGES "images"
#define MEDIA_INIT_PROGRAM "hutch-emulator-init"

struct media_images {
    char names[EMULATOR_MAX_IMAGES][DIGEST_TEXT_SIZE + sizeof(".img")]; /* sorted */
    size_t count;
};

/*
 * Keeps the images that ship with this daemon, since checkpoints need them after an upgrade has
 * removed them, and lists all that are kept.
 */
int media_keep_images(const char *folder, const char *share_dir, struct media_images *images,
                      struct error *err);

/* Makes the disk, or grows it. It never shrinks. */
int media_prepare_disk(const char *folder, uint64_t size, struct error *err);

int media_write_initrd(const char *folder, const char *share_dir, struct error *err);
