#include "base/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void *must(void *memory)
{
    if (!memory) {
        fputs("out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *alloc_array(size_t count, size_t size)
{
    return must(calloc(MAX(count, 1), MAX(size, 1)));
}

void *alloc_resize(void *array, size_t count, size_t size)
{
    return must(reallocarray(array, MAX(count, 1), MAX(size, 1)));
}

char *alloc_string(const char *text)
{
    return text ? must(strdup(text)) : NULL;
}

char *alloc_printf(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return must(length < 0 ? NULL : text);
}
