#include "dockerfile/words.h"

#include <string.h>

#include "base/alloc.h"
#include "dockerfile/textfile.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

enum {
    MAX_NESTING = 16
};

struct expansion {
    struct words *words;
    const char *at;
    unsigned depth;
};

char *words_next(const char **rest, char escape)
{
    const char *start = *rest + strspn(*rest, TEXTFILE_BLANKS);
    const char *at = start;

    for (char quote = '\0'; *at && (quote || !strchr(TEXTFILE_BLANKS, *at)); at++) {
        if (*at == escape && quote != '\'' && at[1])
            at++;
        else if (*at == quote)
            quote = '\0';
        else if (!quote && (*at == '"' || *at == '\''))
            quote = *at;
    }
    *rest = at + strspn(at, TEXTFILE_BLANKS);
    return at > start ? alloc_printf("%.*s", (int)(at - start), start) : NULL;
}

static int expand_until(struct expansion *expansion, char end, struct buffer *out,
                        struct error *err);

static int append_value(struct words *words, const char *value, struct buffer *out,
                        struct error *err)
{
    size_t length = value ? strlen(value) : 0;

    if (length > words->budget)
        return error_set(err, ERROR_TOO_LARGE, "its variables expand to too much text");
    words->budget -= length;
    buffer_append(out, value, length);
    return 0;
}

/* What follows the name in ${NAME...}. */
static int expand_modifier(struct expansion *expansion, const char *name, const char *value,
                           struct buffer *out, struct error *err)
{
    bool empty_is_unset = *expansion->at == ':';
    bool is_set = value && (*value || !empty_is_unset);
    char modifier = expansion->at[empty_is_unset];
    AUTO_BUFFER struct buffer word = {0};

    if (!*name || !modifier || !strchr("-+?", modifier))
        return error_set(err, ERROR_INVALID,
                         "\"${%.100s\" must go on with }, :-WORD}, :+WORD} or :?WORD}", name);
    expansion->at += empty_is_unset + 1;
    if (expand_until(expansion, '}', &word, err) < 0)
        return -1;
    if (modifier == '?' && !is_set)
        return error_set(err, ERROR_INVALID, "%.100s is not set: %.200s", name,
                         buffer_string(&word));
    if (modifier == '+')
        return append_value(expansion->words, is_set ? buffer_string(&word) : "", out, err);
    return append_value(expansion->words, is_set ? value : buffer_string(&word), out, err);
}

static int expand_variable(struct expansion *expansion, struct buffer *out, struct error *err)
{
    bool braced = *expansion->at == '{';
    size_t length = strspn(expansion->at += braced, NAME_LETTERS);
    AUTO_FREE char *name = alloc_printf("%.*s", (int)length, expansion->at);
    const char *value = json_get_string(expansion->words->variables, name);

    expansion->at += length;
    if (braced && (*expansion->at != '}' || length == 0))
        return expand_modifier(expansion, name, value, out, err);
    expansion->at += braced;
    return append_value(expansion->words, length > 0 ? value : "$", out, err);
}

/* Within double quotes, only some characters are escaped; within single ones, none. */
static bool escapes(char escape, const char *at, char end)
{
    return *at == escape && at[1] &&
           (end != '"' || at[1] == '"' || at[1] == '$' || at[1] == escape);
}

static int expand_one(struct expansion *expansion, char end, struct buffer *out, struct error *err)
{
    const char *at = expansion->at++;

    if (end != '\'' && escapes(expansion->words->escape, at, end))
        at = expansion->at++;
    else if (end != '\'' && *at == '$')
        return expand_variable(expansion, out, err);
    else if (end != '\'' && end != '"' && (*at == '\'' || *at == '"'))
        return expand_until(expansion, *at, out, err);
    buffer_append(out, at, 1);
    return 0;
}

static int expand_until(struct expansion *expansion, char end, struct buffer *out,
                        struct error *err)
{
    if (++expansion->depth > MAX_NESTING)
        return error_set(err, ERROR_INVALID, "its variables nest more than %d deep", MAX_NESTING);
    while (*expansion->at != end) {
        if (!*expansion->at)
            return error_set(err, ERROR_INVALID, "a closing %c is missing", end);
        if (expand_one(expansion, end, out, err) < 0)
            return -1;
    }
    expansion->at += end != '\0';
    expansion->depth--;
    return 0;
}

char *words_expand(struct words *words, const char *word, struct error *err)
{
    AUTO_BUFFER struct buffer out = {0};

    if (expand_until(&(struct expansion){.words = words, .at = word}, '\0', &out, err) < 0)
        return NULL;
    return alloc_string(buffer_string(&out));
}
