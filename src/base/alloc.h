/*
 * Allocation that cannot fail: the process aborts instead. Sizes must be bounded by the caller, and
 * never be a guest's choice.
 */
#pragma once

#include <stdlib.h>

#include "base/macros.h"

#define AUTO_FREE AUTO(alloc_cleanup)

/* Zeroed memory. */
void *alloc_array(size_t count, size_t size) __attribute__((returns_nonnull));
#define NEW(type) ((type *)alloc_array(1, sizeof(type)))

/* Added elements are not zeroed. */
void *alloc_resize(void *array, size_t count, size_t size) __attribute__((returns_nonnull));

/* A copy of `text`; NULL stays NULL. */
char *alloc_string(const char *text);
char *alloc_printf(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));

static inline void alloc_cleanup(void *variable)
{
    free(*(void **)variable);
}
