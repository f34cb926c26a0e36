#include "format/extent.h"

#include <stdbool.h>

#include "base/alloc.h"

enum {
    SMALLEST_CAPACITY = 16
};

static bool continues(const struct extent *last, const struct extent *next)
{
    return extent_end(last) == next->page && last->layer == next->layer &&
           (next->layer == EXTENT_ZERO || (uint64_t)last->offset + last->count == next->offset);
}

void extent_table_append(struct extent_table *table, struct extent extent)
{
    if (table->count > 0 && continues(&table->extents[table->count - 1], &extent)) {
        table->extents[table->count - 1].count += extent.count;
        return;
    }
    if (table->count == table->capacity) {
        table->capacity = MAX(2 * table->capacity, SMALLEST_CAPACITY);
        table->extents = alloc_resize(table->extents, table->capacity, sizeof(extent));
    }
    table->extents[table->count++] = extent;
}

/* Appends what `base` has between two pages. `*next` skips extents that earlier calls used up. */
static void append_between(const struct extent_table *base, size_t *next, uint64_t from,
                           uint64_t to, struct extent_table *result)
{
    for (; *next < base->count && base->extents[*next].page < to; ++*next) {
        const struct extent *extent = &base->extents[*next];
        uint64_t start = MAX(extent->page, from);
        uint64_t end = MIN(extent_end(extent), to);

        if (start < end)
            extent_table_append(result, (struct extent){start, end - start, extent->layer,
                                                        extent->offset + (start - extent->page)});
        if (extent_end(extent) > to)
            return;
    }
}

void extent_table_overlay(const struct extent_table *base, const struct extent_table *changes,
                          struct extent_table *result)
{
    size_t next = 0;
    uint64_t done = 0;

    for (size_t i = 0; i < changes->count; i++) {
        const struct extent *change = &changes->extents[i];

        append_between(base, &next, done, change->page, result);
        if (change->layer != EXTENT_ZERO)
            extent_table_append(result, *change);
        done = extent_end(change);
    }
    append_between(base, &next, done, UINT64_MAX, result);
}

size_t extent_table_seek(const struct extent_table *table, uint32_t page)
{
    size_t low = 0;
    size_t high = table->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (extent_end(&table->extents[middle]) > page)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

void extent_table_count_pages(const struct extent_table *table, uint64_t *pages)
{
    for (size_t i = 0; i < table->count; i++)
        pages[table->extents[i].layer] += table->extents[i].count;
}

void extent_table_renumber(struct extent_table *table, const uint32_t *numbers)
{
    for (size_t i = 0; i < table->count; i++)
        table->extents[i].layer = numbers[table->extents[i].layer];
}

void extent_table_free(struct extent_table *table)
{
    free(table->extents);
    *table = (struct extent_table){0};
}
