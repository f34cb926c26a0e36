/*
 * Unified diffs in git's dialect, which `git apply` takes. It is pure computation, of a cost that
 * is bounded by the sizes of its inputs: where two texts differ too much, the patch is right but
 * longer than it need be.
 */
#pragma once

#include "base/buffer.h"

/* One version of a regular file, or of a symbolic link, whose content is its target. */
struct patch_side {
    uint64_t mode; /* as in stat(); 0 if the file does not exist */
    struct bytes content;
};

/* Whether a patch, which travels as JSON text, can carry this content. */
bool patch_is_text(struct bytes content);

/* Whether git will touch this relative path: it keeps out of ".." and of its own ".git". */
bool patch_takes_path(const char *path);

/* Appends what turns `before` into `after`, which is nothing if git sees no difference. */
void patch_append(struct buffer *patch, const char *path, const struct patch_side *before,
                  const struct patch_side *after);
