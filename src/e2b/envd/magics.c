#include "e2b/envd/magics.h"

#include <string.h>

#include "base/alloc.h"
#include "base/json.h"
#include "base/text.h"

/* The semicolon hides the value of a cell's last line. A string of JSON's is one of Python's too.
 */
#define RUN_IN_SHELL "__import__('subprocess').call(%s, shell=True, executable='/bin/bash');"

static const char *after_word(const char *text, const char *word)
{
    const char *rest = text_starts_with(text, word) ? text + strlen(word) : NULL;

    return rest && (*rest == '\0' || *rest == ' ') ? rest + strspn(rest, " ") : NULL;
}

static char *translate(const char *magic)
{
    const char *packages = after_word(magic, "%pip");
    const char *folder = after_word(magic, "%cd");
    bool is_command = magic[0] == '!' && magic[1] != '=';

    if (after_word(magic, "%matplotlib"))
        return alloc_string("pass");
    if (!is_command && !packages && !folder)
        return NULL;

    AUTO_FREE char *text = packages ? alloc_printf("python3 -m pip %s", packages)
                                    : alloc_string(folder ? folder : magic + 1);
    AUTO_JSON json_object *literal = json_new_text(bytes_of_string(text));
    if (folder)
        return alloc_printf("__import__('os').chdir(__import__('os').path.expanduser(%s or '~'))",
                            json_text(literal));
    return alloc_printf(RUN_IN_SHELL, json_text(literal));
}

char *e2b_rewrite_magic(const char *code, int64_t line)
{
    const char *start = code;

    for (; line > 1 && *start; line--) {
        start += strcspn(start, "\r\n");
        start += text_starts_with(start, "\r\n") ? 2 : *start != '\0';
    }
    start += strspn(start, " \t");

    size_t length = strcspn(start, "\r\n");
    AUTO_FREE char *magic = alloc_printf("%.*s", (int)length, start);
    AUTO_FREE char *python = line == 1 ? translate(magic) : NULL;
    return python ? alloc_printf("%.*s%s%s", (int)(start - code), code, python, start + length)
                  : NULL;
}
