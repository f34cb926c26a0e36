/*
 * The input is a reference, and from the next line on a Docker config. What passes for a reference
 * must need no quoting, and its own text must parse to the same.
 */
#include <string.h>

#include "base/alloc.h"
#include "base/reference.h"
#include "client/login.h"

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/:@"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* An input must not get to run a program. */
static bool names_a_helper(const char *file)
{
    return strstr(file, "cred") || strchr(file, '\\');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = alloc_printf("%.*s", (int)size, size > 0 ? (const char *)data : "");
    char *file = text;
    struct reference reference, again;
    struct error err;

    if (reference_parse(&reference, strsep(&file, "\n"), &err) < 0)
        return 0;
    if (reference.text[strspn(reference.text, PLAIN)] || strchr("-/.", reference.text[0]) ||
        reference_parse(&again, reference.text, &err) < 0 ||
        strcmp(again.text, reference.text) != 0 || strcmp(again.registry, reference.registry) != 0)
        abort();
    if (file && !names_a_helper(file))
        json_object_put(login_find_in(bytes_of_string(file), text, &err));
    return 0;
}
