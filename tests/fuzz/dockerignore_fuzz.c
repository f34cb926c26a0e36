/*
 * The input is a path, and from the next line on a .dockerignore. A path that is kept must not lie
 * in a folder that is excluded and never entered.
 */
#include <string.h>

#include "base/alloc.h"
#include "dockerfile/ignore.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *end = size > 0 ? memchr(data, '\n', MIN(size, 256)) : NULL;
    struct error err;

    if (!end)
        return 0;

    AUTO_FREE char *path = alloc_printf("%.*s", (int)(end - data), (const char *)data);
    AUTO_JSON json_object *patterns =
        ignore_parse((struct bytes){end + 1, size - (size_t)(end + 1 - data)}, &err);
    bool is_kept = !ignore_excludes(patterns, path);

    for (char *slash; is_kept && (slash = strrchr(path, '/'));) {
        *slash = '\0';
        if (ignore_excludes(patterns, path) && !ignore_may_include_below(patterns, path))
            abort();
    }
    return 0;
}
