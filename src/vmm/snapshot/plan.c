#include "vmm/snapshot/plan.h"

#include <string.h>

enum {
    /* While planning, an extent of the new layer has this index, and its page as its offset. */
    NEW_LAYER = STACK_MAX_LAYERS,
    /* Changes with no more than this many pages between them are always merged. */
    NEAR_PAGES = 2,
};

static struct extent range(uint64_t start, uint64_t end, uint32_t layer)
{
    return (struct extent){start, end - start, layer, start};
}

static bool is_zero(const struct memory_facts *facts, uint32_t page)
{
    static const uint8_t zeros[LAYER_PAGE_SIZE];

    return memcmp(facts->base + (size_t)page * LAYER_PAGE_SIZE, zeros, sizeof(zeros)) == 0;
}

static void replace(struct extent_table *table, struct extent_table *next)
{
    extent_table_free(table);
    *table = *next;
}

static void lay_over(struct extent_table *table, const struct extent_table *changes)
{
    struct extent_table next = {0};

    extent_table_overlay(table, changes, &next);
    replace(table, &next);
}

/* The table as it would be with nothing but the changed pages in the new layer. */
static void apply_changes(const struct memory_facts *facts, struct extent_table *table)
{
    AUTO_EXTENTS struct extent_table written = {0};

    for (size_t i = 0; i < facts->private_pages->count; i++) {
        const struct extent *extent = &facts->private_pages->extents[i];

        for (uint32_t page = extent->page; page < extent_end(extent); page++)
            extent_table_append(
                &written, range(page, page + 1, is_zero(facts, page) ? EXTENT_ZERO : NEW_LAYER));
    }
    extent_table_overlay(&facts->stack->table, facts->freed_pages, table);
    lay_over(table, &written);
}

static bool overlaps(const struct extent_table *table, const struct extent *extent)
{
    size_t i = extent_table_seek(table, extent->page);

    return i < table->count && table->extents[i].page < extent_end(extent);
}

/* Lists what takes the stack to `table`, and returns the size of the new layer. */
static uint32_t list_changes(const struct memory_facts *facts, const struct extent_table *table,
                             struct extent_table *changes)
{
    uint32_t layer_pages = 0;
    uint64_t done = 0;

    for (size_t i = 0; i <= table->count; i++) {
        struct extent next =
            i < table->count ? table->extents[i] : (struct extent){.page = facts->pages};
        struct extent gap = range(done, next.page, EXTENT_ZERO);

        if (gap.count > 0 &&
            (overlaps(&facts->stack->table, &gap) || overlaps(facts->private_pages, &gap)))
            extent_table_append(changes, gap);
        if (next.layer == NEW_LAYER) {
            extent_table_append(changes, (struct extent){next.page, next.count, 0, layer_pages});
            layer_pages += next.count;
        }
        done = extent_end(&next);
    }
    return layer_pages;
}

static void absorb_layers(const struct memory_facts *facts, struct extent_table *table)
{
    AUTO_EXTENTS struct extent_table changes = {0};
    struct extent_table next = {0};

    list_changes(facts, table, &changes);
    uint64_t absorbed = facts->flat ? UINT32_MAX : stack_choose_absorbed(facts->stack, &changes);
    for (size_t i = 0; i < table->count; i++) {
        struct extent extent = table->extents[i];

        if (absorbed >> extent.layer & 1)
            extent = range(extent.page, extent_end(&extent), NEW_LAYER);
        extent_table_append(&next, extent);
    }
    replace(table, &next);
}

/*
 * Moves into the new layer, with all that lies between them, extents that are at most `reach` pages
 * apart. An old extent takes part only if it has at most `largest_old` pages. It stops once the
 * table is down to `enough` extents.
 */
static void merge_neighbours(struct extent_table *table, uint32_t reach, uint32_t largest_old,
                             size_t enough)
{
    AUTO_EXTENTS struct extent_table merged = {0};
    const struct extent *last = NULL;
    size_t left = table->count;
    uint64_t done = 0;

    for (size_t i = 0; i < table->count && left > enough; i++) {
        const struct extent *extent = &table->extents[i];

        if (extent->layer != NEW_LAYER && extent->count > largest_old)
            continue;
        if (last && extent->page - extent_end(last) <= reach) {
            extent_table_append(&merged,
                                range(MAX(last->page, done), extent_end(extent), NEW_LAYER));
            done = extent_end(extent);
            left -= (size_t)(extent - last);
        }
        last = extent;
    }
    lay_over(table, &merged);
}

/* What `content` lacks is zero, or may be, and is not even looked at. */
static void list_copies(const struct memory_facts *facts, const struct extent_table *content,
                        const struct extent *change, struct extent_table *copies)
{
    for (size_t i = extent_table_seek(content, change->page);
         i < content->count && content->extents[i].page < extent_end(change); i++) {
        const struct extent *part = &content->extents[i];
        uint64_t end = MIN(extent_end(part), extent_end(change));

        for (uint32_t page = MAX(part->page, change->page); page < end; page++)
            if (part->layer == NEW_LAYER || !is_zero(facts, page))
                extent_table_append(
                    copies, (struct extent){page, 1, 0, change->offset + (page - change->page)});
    }
}

void memory_plan_make(struct memory_plan *plan, const struct memory_facts *facts)
{
    AUTO_EXTENTS struct extent_table content = {0};
    AUTO_EXTENTS struct extent_table table = {0};

    apply_changes(facts, &content);
    lay_over(&table, &content);
    absorb_layers(facts, &table);
    merge_neighbours(&table, NEAR_PAGES, 0, 0);
    for (uint32_t reach = NEAR_PAGES; table.count > facts->max_extents; reach += reach / 2)
        merge_neighbours(&table, reach, reach, facts->max_extents);

    *plan = (struct memory_plan){0};
    plan->layer_pages = list_changes(facts, &table, &plan->changes);
    for (size_t i = 0; i < plan->changes.count; i++)
        if (plan->changes.extents[i].layer != EXTENT_ZERO)
            list_copies(facts, &content, &plan->changes.extents[i], &plan->copies);
}

void memory_plan_free(struct memory_plan *plan)
{
    extent_table_free(&plan->changes);
    extent_table_free(&plan->copies);
}
