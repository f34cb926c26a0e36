#include "format/stack.h"

#include <sys/stat.h>

#include "base/fd.h"

enum {
    /* The index that stands for the layer being added, until the layers are numbered again. */
    NEW_LAYER = STACK_MAX_LAYERS,
    /* Past this many layers, small ones are merged. */
    SHALLOW_DEPTH = 8,
    /* A layer is mostly dead when no more than one page in this many is still used. */
    MOSTLY_DEAD_RATIO = 4,
};

/* The table with `changes` on top, in NEW_LAYER, and how many pages of each layer it uses. */
static void lay_over(const struct stack *stack, const struct extent_table *changes,
                     struct extent_table *result, uint64_t live[NEW_LAYER + 1])
{
    AUTO_EXTENTS struct extent_table numbered = {0};

    for (size_t i = 0; i < changes->count; i++) {
        struct extent change = changes->extents[i];

        if (change.layer != EXTENT_ZERO)
            change.layer = NEW_LAYER;
        extent_table_append(&numbered, change);
    }
    extent_table_overlay(&stack->table, &numbered, result);
    extent_table_count_pages(result, live);
}

int stack_load(struct stack *stack, const struct manifest *manifest,
               const struct extent_table *table, int *fds, struct error *err)
{
    uint64_t live[MANIFEST_MAX_LAYERS] = {0};
    uint32_t numbers[MANIFEST_MAX_LAYERS] = {0};

    *stack = (struct stack){0};
    extent_table_count_pages(table, live);
    for (size_t i = 0; i < manifest->layer_count; i++) {
        if (live[i] == 0)
            continue;
        if (stack->count == STACK_MAX_LAYERS || fds[i] < 0) {
            stack_close(stack);
            return error_set(err, ERROR_CORRUPT, "layer %s is missing, or one too many",
                             manifest->layers[i].text);
        }
        numbers[i] = stack->count;
        stack->ids[stack->count] = manifest->layers[i];
        stack->fds[stack->count++] = fd_take(&fds[i]);
    }
    extent_table_overlay(table, &(struct extent_table){0}, &stack->table);
    extent_table_renumber(&stack->table, numbers);
    return 0;
}

static bool is_mostly_dead(int fd, uint64_t live)
{
    struct stat status;

    return fstat(fd, &status) == 0 &&
           live * MOSTLY_DEAD_RATIO * LAYER_PAGE_SIZE <= (uint64_t)status.st_blocks * S_BLKSIZE;
}

/* Takes the one with the fewest live pages out of a set of layers. */
static int take_smallest(uint32_t *layers, const uint64_t *live)
{
    int smallest = __builtin_ctz(*layers);

    for (int i = smallest; i < STACK_MAX_LAYERS; i++)
        if (*layers >> i & 1 && live[i] < live[smallest])
            smallest = i;
    *layers &= ~(UINT32_C(1) << smallest);
    return smallest;
}

/*
 * Merges the fewest small layers that make the stack shallow, but only so that each ends up in a
 * layer of twice its size: that is what bounds the rewriting. Where no such merge exists, each
 * layer outweighs all smaller ones together, and a disk has too few pages for STACK_MAX_LAYERS of
 * those.
 */
static uint32_t choose_merged(uint32_t others, const uint64_t *live, uint64_t new_pages)
{
    uint32_t taken = 0;
    uint32_t merged = 0;

    for (int depth = __builtin_popcount(others) + 1; others && depth > SHALLOW_DEPTH;) {
        int layer = take_smallest(&others, live);

        taken |= UINT32_C(1) << layer;
        if (live[layer] <= new_pages) {
            merged = taken;
            depth = __builtin_popcount(others) + 1;
        }
        new_pages += live[layer];
    }
    return merged;
}

uint32_t stack_choose_absorbed(const struct stack *stack, const struct extent_table *changes)
{
    AUTO_EXTENTS struct extent_table table = {0};
    uint64_t live[NEW_LAYER + 1] = {0};
    uint32_t mostly_dead = 0;
    uint32_t others = 0;

    lay_over(stack, changes, &table, live);
    for (size_t i = 0; i < stack->count; i++) {
        if (live[i] == 0)
            continue;
        if (is_mostly_dead(stack->fds[i], live[i])) {
            mostly_dead |= UINT32_C(1) << i;
            live[NEW_LAYER] += live[i];
        } else {
            others |= UINT32_C(1) << i;
        }
    }
    return mostly_dead | choose_merged(others, live, live[NEW_LAYER]);
}

int stack_describe(const struct stack *stack, const struct extent_table *changes,
                   const struct id *id, struct manifest *manifest, struct extent_table *table,
                   struct error *err)
{
    size_t most_extents =
        table == &manifest->memory ? MANIFEST_MAX_MEMORY_EXTENTS : MANIFEST_MAX_DISK_EXTENTS;
    size_t most_layers = MIN(manifest->layer_count + STACK_MAX_LAYERS, MANIFEST_MAX_LAYERS);
    uint64_t live[NEW_LAYER + 1] = {0};
    uint32_t numbers[NEW_LAYER + 1] = {0};

    extent_table_free(table);
    lay_over(stack, changes, table, live);
    if (table->count > most_extents)
        return error_set(err, ERROR_TOO_LARGE, "a table has %zu extents, and the limit is %zu",
                         table->count, most_extents);
    for (size_t i = 0; i <= NEW_LAYER; i++) {
        if (live[i] == 0)
            continue;
        if (manifest->layer_count == most_layers)
            return error_set(err, ERROR_TOO_LARGE, "a stack has more than %d layers",
                             STACK_MAX_LAYERS);
        numbers[i] = manifest->layer_count;
        manifest->layers[manifest->layer_count++] = i == NEW_LAYER ? *id : stack->ids[i];
    }
    extent_table_renumber(table, numbers);
    return 0;
}

void stack_push(struct stack *stack, const struct extent_table *changes, const struct id *id,
                int fd)
{
    struct stack next = {0};
    uint64_t live[NEW_LAYER + 1] = {0};
    uint32_t numbers[NEW_LAYER + 1] = {0};

    lay_over(stack, changes, &next.table, live);
    for (size_t i = 0; i <= NEW_LAYER; i++) {
        if (live[i] == 0)
            continue;
        numbers[i] = next.count;
        next.ids[next.count] = i == NEW_LAYER ? *id : stack->ids[i];
        next.fds[next.count++] = fd_take(i == NEW_LAYER ? &fd : &stack->fds[i]);
    }
    extent_table_renumber(&next.table, numbers);
    fd_close(&fd);
    stack_close(stack);
    *stack = next;
}

void stack_close(struct stack *stack)
{
    for (size_t i = 0; i < stack->count; i++)
        fd_close(&stack->fds[i]);
    extent_table_free(&stack->table);
    stack->count = 0;
}
