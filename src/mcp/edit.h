/* Replacing a passage in a file's bytes. All the rest stays exactly as it was. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    EDIT_LARGEST_FILE = 16 * MIB
};

struct edit {
    struct bytes old_text;
    struct bytes new_text;
    bool everywhere; /* otherwise there must be only one place */

    size_t count;      /* of replacements */
    size_t first_line; /* of the first, from 1 */
};

/* Texts with LF also serve for a file with CRLF. */
int edit_apply(struct edit *edit, struct bytes content, struct buffer *out, struct error *err);
