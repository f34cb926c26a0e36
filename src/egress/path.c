#include "egress/path.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "http/url.h"

#define ESCAPED_SLASH "%2f"

static bool is_escape(const char *text)
{
    return text[0] == '%' && isxdigit((unsigned char)text[1]) && isxdigit((unsigned char)text[2]);
}

/* Whether a decoded segment is safe from a proxy that decodes it for a server that does so again.
 */
static bool is_inert(const char *segment)
{
    for (const char *at = segment; *at; at++)
        if (iscntrl((unsigned char)*at) || strchr("\\?#", *at) || is_escape(at))
            return false;
    return text_is_utf8(bytes_of_string(segment));
}

/* Uses up `raw`, which is no shorter than the result. */
static bool read_strictly(char *out, char *raw)
{
    for (char *rest = raw + 1; rest;) {
        char *segment = strsep(&rest, "/");

        if (!url_decode(segment) || !is_inert(segment))
            return false;
        *out++ = '/';
        for (; *segment; segment++)
            out = *segment == '/' ? stpcpy(out, ESCAPED_SLASH) : mempcpy(out, segment, 1);
    }
    *out = '\0';
    return true;
}

static size_t separator_length(const char *text)
{
    return *text == '/' ? 1 : text_starts_with(text, ESCAPED_SLASH) ? strlen(ESCAPED_SLASH) : 0;
}

static bool read_loosely(char *out, const char *strict)
{
    bool after_slash = false;

    while (*strict) {
        bool in_parameters = false;

        strict += separator_length(strict);
        if (!after_slash)
            *out++ = '/';

        char *segment = out;
        for (; *strict && separator_length(strict) == 0; strict++) {
            in_parameters |= *strict == ';';
            if (!in_parameters)
                *out++ = (char)tolower((unsigned char)*strict);
        }
        *out = '\0';
        after_slash = out == segment;
        /* Windows drops the spaces after the dots. */
        if (*segment == '.' && segment[strspn(segment, ". ")] == '\0' && !strstr(segment, "..."))
            return false;
    }
    return true;
}

bool egress_path_read(struct egress_path *path, const char *target)
{
    char raw[sizeof(path->strict)];
    size_t length = strcspn(target, "?");

    if (*target != '/' || length > EGRESS_MAX_PATH)
        return false;
    text_copy(raw, length + 1, target);
    return read_strictly(path->strict, raw) && read_loosely(path->loose, path->strict);
}

/* Only the last star needs another try, so the time is at most the product of the lengths. */
static bool glob_matches(const char *pattern, const char *text)
{
    const char *after_star = NULL, *retry = NULL;

    while (*text) {
        if (*pattern == '*') {
            after_star = ++pattern;
            retry = text;
        } else if (*pattern == *text) {
            pattern++;
            text++;
        } else if (after_star) {
            pattern = after_star;
            text = ++retry;
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}

bool egress_path_surely_matches(const struct egress_path *path, const char *pattern)
{
    struct egress_path wanted;

    return egress_path_read(&wanted, pattern) && glob_matches(wanted.strict, path->strict) &&
           glob_matches(wanted.loose, path->loose);
}

/* Many servers take "/a" and "/a/" for the same thing. */
static void toggle_final_slash(char *path)
{
    size_t length = strlen(path);

    if (path[length - 1] == '/')
        path[length - 1] = '\0';
    else
        memcpy(path + length, "/", sizeof("/"));
}

bool egress_path_possibly_matches(const struct egress_path *path, const char *pattern)
{
    struct egress_path wanted;
    char toggled[sizeof(path->loose)];

    TEXT_COPY(toggled, path->loose);
    toggle_final_slash(toggled);
    return !egress_path_read(&wanted, pattern) || glob_matches(wanted.strict, path->strict) ||
           glob_matches(wanted.loose, path->loose) || glob_matches(wanted.loose, toggled);
}
