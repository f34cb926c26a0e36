/* Files in the state folder that only the daemon may read. Call these from fibers. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Replaces the file in one step, or with no `content` removes it. Either is synced. */
int private_file_set(const char *folder, const char *name, const struct bytes *content,
                     struct error *err);
