/*
 * Where each 4 KiB page of a guest's memory or disk is kept. A table is complete, so that nobody
 * walks a chain of layers: its extents are sorted and apart, and a page in none of them is zero.
 */
#pragma once

#include "base/error.h"

enum {
    LAYER_PAGE_SIZE = 4096,
    LAYER_PAGES_PER_MIB = MIB / LAYER_PAGE_SIZE,
};

/* As the `layer` of a change given to extent_table_overlay(): these pages become zero. */
#define EXTENT_ZERO UINT32_MAX

struct extent {
    uint32_t page;   /* the first, in the guest's memory (counted without holes) or disk */
    uint32_t count;  /* never 0 */
    uint32_t layer;  /* an index into the manifest's layers */
    uint32_t offset; /* in pages, in that layer's file */
};

/* A zeroed table is empty. */
struct extent_table {
    struct extent *extents;
    size_t count;
    size_t capacity;
};

#define AUTO_EXTENTS AUTO(extent_table_free)

/* The page after its last. */
static inline uint64_t extent_end(const struct extent *extent)
{
    return (uint64_t)extent->page + extent->count;
}

/* Adds an extent that lies after all others, joined to the last if it continues it. */
void extent_table_append(struct extent_table *table, struct extent extent);

/* Sets `result`, which must be empty, to `base` with `changes` laid over it. */
void extent_table_overlay(const struct extent_table *base, const struct extent_table *changes,
                          struct extent_table *result);

/* The index of the first extent that ends after `page`; `table->count` if there is none. */
size_t extent_table_seek(const struct extent_table *table, uint32_t page);

/* Adds to each layer's entry in `pages` how many the table has in it. */
void extent_table_count_pages(const struct extent_table *table, uint64_t *pages);

/* Gives each extent the layer that `numbers` has for its present one. */
void extent_table_renumber(struct extent_table *table, const uint32_t *numbers);

void extent_table_free(struct extent_table *table);
