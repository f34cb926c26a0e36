/*
 * Decides what goes into a checkpoint's layer of memory.
 *
 * Pages that changed must. Others may, for two reasons. Each extent costs every restore a mapping,
 * which is worth several pages of writing, so small neighbours are merged into one. And layers that
 * are small or mostly dead are absorbed, so that the stack stays shallow.
 */
#pragma once

#include "format/stack.h"

struct memory_facts {
    const uint8_t *base;
    uint32_t pages;
    const struct stack *stack;
    const struct extent_table *private_pages; /* all others equal the stack's */
    const struct extent_table *freed_pages; /* unless they are private too, they may become zero */
    size_t max_extents;
    bool flat; /* absorb every layer */

    /* For a layer that was begun while the guest ran. Both are empty otherwise. */
    const struct extent_table *early_pages;     /* are in its file, each at its own page number */
    const struct extent_table *unwritten_pages; /* have not changed since before that */
};

struct memory_plan {
    /* For stack_describe(): the new layer's extents, and the ranges that become zero. */
    struct extent_table changes;
    /* What to copy from memory. The rest of the layer's file is early pages or holes. */
    struct extent_table copies;
    uint32_t layer_pages;
};

void memory_plan_make(struct memory_plan *plan, const struct memory_facts *facts);

/* Lists, of these pages, the ones that are worth copying early. */
void memory_plan_early(const uint8_t *base, const struct extent_table *pages,
                       struct extent_table *early);

void memory_plan_free(struct memory_plan *plan);
