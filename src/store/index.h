/* Finds structs by a string that each has inside it. A zeroed index is empty. */
#pragma once

#include "base/macros.h"

struct index {
    void *root;
};

/* `key` is borrowed until it is removed, and must not be there yet. */
void index_add(struct index *index, const char *key);
void index_remove(struct index *index, const char *key);

/* The struct that has an equal key this far into it, or NULL. */
void *index_find(const struct index *index, const char *key, size_t offset);
#define INDEX_FIND(index, key, type, member)                                                       \
    ((type *)index_find(index, key, offsetof(type, member)))
