/*
 * Myers's greedy algorithm ("An O(ND) Difference Algorithm and Its Variations", 1986). A path
 * through the grid goes right to remove a line, down to add one, and diagonally over lines that are
 * equal. Diagonal k has x - y = k.
 *
 * Its cost is quadratic, and the guest chooses the texts. So a search ends after MAX_EDITS, keeps
 * the path that got furthest, and starts again from there; and when the work allowed for these
 * texts is used up, all that remains counts as changed.
 */
#include "daemon/workspace/line_diff.h"

#include <string.h>

#include "base/alloc.h"

enum {
    MAX_EDITS = 1024,
    BASE_WORK = 1 * MIB,
    WORK_PER_BYTE = 32,
    BYTES_PER_WORK = 32, /* of a comparison */
    UNREACHED = -1,
};

struct search {
    struct lines *before;
    struct lines *after;
    size_t first_x, first_y; /* the lines in between are still to be matched */
    size_t end_x, end_y;
    int64_t work_left;
    int32_t *furthest; /* x, for each number of edits and each diagonal */
};

struct lines lines_split(struct bytes text)
{
    struct lines lines = {.text = text};
    size_t index = 0;

    for (size_t at = 0; at < text.size; at++)
        lines.count += text.data[at] == '\n' || at == text.size - 1;
    lines.starts = alloc_array(lines.count + 1, sizeof(*lines.starts));
    lines.changed = alloc_array(lines.count + 1, sizeof(*lines.changed));
    for (size_t at = 0; at < text.size; at++)
        if (text.data[at] == '\n' || at == text.size - 1)
            lines.starts[++index] = (uint32_t)at + 1;
    return lines;
}

struct bytes lines_get(const struct lines *lines, size_t index)
{
    return (struct bytes){lines->text.data + lines->starts[index],
                          lines->starts[index + 1] - lines->starts[index]};
}

void lines_free(struct lines *lines)
{
    free(lines->starts);
    free(lines->changed);
}

static bool are_equal(struct search *search, size_t x, size_t y)
{
    struct bytes one = lines_get(search->before, x);
    struct bytes other = lines_get(search->after, y);

    search->work_left -= 1 + (int64_t)(one.size == other.size ? one.size / BYTES_PER_WORK : 0);
    return bytes_equal(one, other);
}

/* After d edits, the diagonals are -d, -d + 2, ... d. */
static int32_t *furthest(const struct search *search, int edits, int diagonal)
{
    return &search->furthest[edits * (edits + 1) / 2 + (diagonal + edits) / 2];
}

/* Where the best last edit onto a diagonal ends, and whether it adds a line. */
static int32_t enter(const struct search *search, int edits, int diagonal, bool *adds)
{
    int32_t above = diagonal < edits ? *furthest(search, edits - 1, diagonal + 1) : UNREACHED;
    int32_t left = diagonal > -edits ? *furthest(search, edits - 1, diagonal - 1) : UNREACHED;

    if (above != UNREACHED && search->first_y + (size_t)(above - diagonal) > search->end_y)
        above = UNREACHED;
    if (left != UNREACHED)
        left = search->first_x + (size_t)left < search->end_x ? left + 1 : UNREACHED;
    *adds = above >= left;
    return MAX(above, left);
}

static int32_t slide(struct search *search, int32_t start, int diagonal)
{
    size_t x = search->first_x + (size_t)start;
    size_t y = search->first_y + (size_t)(start - diagonal);

    while (x < search->end_x && y < search->end_y && are_equal(search, x, y)) {
        x++;
        y++;
    }
    return (int32_t)(x - search->first_x);
}

/* Marks the edits of the path that ends on this diagonal, and moves the search's start past it. */
static void keep_path(struct search *search, int edits, int diagonal)
{
    int32_t end = *furthest(search, edits, diagonal);
    size_t next_y = search->first_y + (size_t)(end - diagonal);

    for (; edits > 0; edits--) {
        bool adds;
        int32_t x = enter(search, edits, diagonal, &adds);

        if (adds)
            search->after->changed[search->first_y + (size_t)(x - diagonal) - 1] = true;
        else
            search->before->changed[search->first_x + (size_t)x - 1] = true;
        diagonal += adds ? 1 : -1;
    }
    search->first_x += (size_t)end;
    search->first_y = next_y;
}

static void advance(struct search *search)
{
    int64_t goal = (int64_t)(search->end_x - search->first_x + search->end_y - search->first_y);
    int64_t best_progress = 0;
    int best_edits = 0;
    int best_diagonal = 0;

    for (int edits = 0; edits <= MAX_EDITS && best_progress < goal; edits++)
        for (int diagonal = -edits; diagonal <= edits; diagonal += 2) {
            bool adds;
            int32_t x = edits == 0 ? 0 : enter(search, edits, diagonal, &adds);

            if (x != UNREACHED)
                x = slide(search, x, diagonal);
            *furthest(search, edits, diagonal) = x;
            if (x != UNREACHED && 2 * (int64_t)x - diagonal > best_progress) {
                best_progress = 2 * (int64_t)x - diagonal;
                best_edits = edits;
                best_diagonal = diagonal;
            }
            if (--search->work_left <= 0) {
                goal = 0;
                break;
            }
        }
    keep_path(search, best_edits, best_diagonal);
}

void lines_compare(struct lines *before, struct lines *after)
{
    AUTO_FREE int32_t *table =
        alloc_resize(NULL, (MAX_EDITS + 1) * (MAX_EDITS + 2) / 2, sizeof(*table));
    struct search search = {
        .before = before,
        .after = after,
        .end_x = before->count,
        .end_y = after->count,
        .work_left = BASE_WORK + WORK_PER_BYTE * (int64_t)(before->text.size + after->text.size),
        .furthest = table,
    };

    while (search.end_x > 0 && search.end_y > 0 &&
           are_equal(&search, search.end_x - 1, search.end_y - 1)) {
        search.end_x--;
        search.end_y--;
    }
    while (search.first_x < search.end_x && search.first_y < search.end_y && search.work_left > 0)
        advance(&search);
    memset(before->changed + search.first_x, true, search.end_x - search.first_x);
    memset(after->changed + search.first_y, true, search.end_y - search.first_y);
}
