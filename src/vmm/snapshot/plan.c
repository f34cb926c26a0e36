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

static bool is_zero(const uint8_t *base, uint32_t page)
{
    static const uint8_t zeros[LAYER_PAGE_SIZE];

    return memcmp(base + (size_t)page * LAYER_PAGE_SIZE, zeros, sizeof(zeros)) == 0;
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

static void subtract(struct extent_table *table, const struct extent_table *pages)
{
    AUTO_EXTENTS struct extent_table holes = {0};

    for (size_t i = 0; i < pages->count; i++)
        extent_table_append(
            &holes, range(pages->extents[i].page, extent_end(&pages->extents[i]), EXTENT_ZERO));
    lay_over(table, &holes);
}

/* Appends the pages that are in both tables, as extents of `layer`. */
static void intersect(const struct extent_table *one, const struct extent_table *other,
                      uint32_t layer, struct extent_table *result)
{
    for (size_t i = 0, j = 0; i < one->count && j < other->count;) {
        const struct extent *a = &one->extents[i], *b = &other->extents[j];
        uint64_t start = MAX(a->page, b->page), end = MIN(extent_end(a), extent_end(b));

        if (start < end)
            extent_table_append(result, range(start, end, layer));
        i += extent_end(a) == end;
        j += extent_end(b) == end;
    }
}

/* The table as it would be with nothing but the changed pages in the new layer. */
static void apply_changes(const struct memory_facts *facts, struct extent_table *table)
{
    AUTO_EXTENTS struct extent_table settled = {0}; /* known not to be zero, without a look */
    AUTO_EXTENTS struct extent_table unknown = {0};
    AUTO_EXTENTS struct extent_table written = {0};

    intersect(facts->early_pages, facts->unwritten_pages, NEW_LAYER, &settled);
    lay_over(&unknown, facts->private_pages);
    subtract(&unknown, &settled);
    for (size_t i = 0; i < unknown.count; i++) {
        const struct extent *extent = &unknown.extents[i];

        for (uint32_t page = extent->page; page < extent_end(extent); page++)
            extent_table_append(
                &written,
                range(page, page + 1, is_zero(facts->base, page) ? EXTENT_ZERO : NEW_LAYER));
    }
    extent_table_overlay(&facts->stack->table, facts->freed_pages, table);
    lay_over(table, &settled);
    lay_over(table, &written);
}

static bool overlaps(const struct extent_table *table, const struct extent *extent)
{
    size_t i = extent_table_seek(table, extent->page);

    return i < table->count && table->extents[i].page < extent_end(extent);
}

/* Lists what takes the stack to `table`, and returns the size of the new layer. That is
 * packed, unless early pages have been put in it before the plan was known. */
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
            if (facts->early_pages->count > 0)
                layer_pages = next.page;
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
            if (part->layer == NEW_LAYER || !is_zero(facts->base, page))
                extent_table_append(
                    copies, (struct extent){page, 1, 0, change->offset + (page - change->page)});
    }
}

/* An early page that has changed is no hole: if it is in `table`, it is copied even if it is zero.
 */
static void allow_for_early_pages(const struct memory_facts *facts,
                                  const struct extent_table *table, struct memory_plan *plan)
{
    const struct extent_table *early = facts->early_pages;
    AUTO_EXTENTS struct extent_table stale = {0};

    intersect(early, table, 0, &stale);
    subtract(&stale, facts->unwritten_pages);
    subtract(&plan->copies, early);
    lay_over(&plan->copies, &stale);
    plan->layer_pages = MAX(plan->layer_pages, extent_end(&early->extents[early->count - 1]));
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
    if (facts->early_pages->count > 0)
        allow_for_early_pages(facts, &table, plan);
}

void memory_plan_early(const uint8_t *base, const struct extent_table *pages,
                       struct extent_table *early)
{
    for (size_t i = 0; i < pages->count; i++)
        for (uint32_t page = pages->extents[i].page; page < extent_end(&pages->extents[i]); page++)
            if (!is_zero(base, page))
                extent_table_append(early, range(page, page + 1, 0));
}

void memory_plan_free(struct memory_plan *plan)
{
    extent_table_free(&plan->changes);
    extent_table_free(&plan->copies);
}
