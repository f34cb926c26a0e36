/*
 * A VMM's open stack of layers with one table over it. Memory has one and the disk has one. A stack
 * owns its read-only descriptors, and its extents' `layer` indexes its own arrays.
 */
#pragma once

#include "format/manifest.h"

enum {
    STACK_MAX_LAYERS = MANIFEST_MAX_LAYERS / 2
};

/* A zeroed stack is empty. */
struct stack {
    struct id ids[STACK_MAX_LAYERS];
    int fds[STACK_MAX_LAYERS];
    size_t count;
    struct extent_table table;
};

/* Takes, with fd_take(), those of the manifest's `fds` that `table`, one of its two, uses. */
int stack_load(struct stack *stack, const struct manifest *manifest,
               const struct extent_table *table, int *fds, struct error *err);

/*
 * Chooses layers whose remaining pages should be written again in the next one, given the pages
 * that it will hold anyway: those that are mostly dead, and the smallest once the stack is deep. So
 * a stack stays shallow and a page is rewritten a logarithmic number of times. Returns a bit for
 * each. It calls fstat().
 */
uint32_t stack_choose_absorbed(const struct stack *stack, const struct extent_table *changes);

/*
 * Describes in a manifest the stack as it would be with `changes` on top: sets `table`, one of the
 * manifest's two, and adds the layers that it uses. Each change is EXTENT_ZERO, or else lies in the
 * new layer `id` whatever its `layer` says. The stack is untouched, so a save can still fail.
 */
int stack_describe(const struct stack *stack, const struct extent_table *changes,
                   const struct id *id, struct manifest *manifest, struct extent_table *table,
                   struct error *err);

/* Makes it so, after stack_describe() succeeded. Takes `fd`, and closes layers left unused. */
void stack_push(struct stack *stack, const struct extent_table *changes, const struct id *id,
                int fd);

void stack_close(struct stack *stack);
