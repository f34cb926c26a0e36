#include "store/index.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare_keys(const void *a, const void *b)
{
    return strcmp(a, b);
}

void index_add(struct index *index, const char *key)
{
    if (!tsearch(key, &index->root, compare_keys))
        abort();
}

void index_remove(struct index *index, const char *key)
{
    tdelete(key, &index->root, compare_keys);
}

void *index_find(const struct index *index, const char *key, size_t offset)
{
    char **found = tfind(key, &index->root, compare_keys);

    return found ? *found - offset : NULL;
}
