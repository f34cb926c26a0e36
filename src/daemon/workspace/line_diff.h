/* Finds which lines differ between two texts, each of less than 2 GiB. */
#pragma once

#include "base/buffer.h"

/* Borrows its text. A line includes its line feed, which only the last may lack. */
struct lines {
    struct bytes text;
    size_t count;
    uint32_t *starts; /* and one more, for the end */
    bool *changed;
};

struct lines lines_split(struct bytes text);
struct bytes lines_get(const struct lines *lines, size_t index);
void lines_free(struct lines *lines);

/* Sets `changed` so that the lines that are left are the same in both, and usually the most. */
void lines_compare(struct lines *before, struct lines *after);
