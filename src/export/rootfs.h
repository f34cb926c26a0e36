/* An image's ext4 filesystem as a tar, with all that the importer keeps. */
#pragma once

#include <archive.h>

#include "base/error.h"

/*
 * Writes the entries to `tar`, which the caller opens and closes. The same image always gives the
 * same bytes. An image may have come with an imported checkpoint, so it is held to the importer's
 * limits.
 */
int rootfs_write(int image_fd, struct archive *tar, struct error *err);
