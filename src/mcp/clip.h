/* Keeps the start and the end of a text of any length: a failure's cause is seldom in the middle.
 */
#pragma once

#include "base/buffer.h"

/* Zeroed but for the limit. */
struct clip {
    size_t limit; /* in bytes */
    uint64_t size;
    struct buffer head;
    struct buffer tail;
};

#define AUTO_CLIP AUTO(clip_free)

void clip_add(struct clip *clip, struct bytes text);

/* Adds `text` on lines of its own. */
void clip_add_block(struct clip *clip, struct bytes text);

/* Appends what was kept, cut between characters, and says how much was not. */
void clip_render(const struct clip *clip, struct buffer *out);
void clip_free(struct clip *clip);
