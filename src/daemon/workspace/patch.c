#include "daemon/workspace/patch.h"

#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/text.h"
#include "daemon/workspace/line_diff.h"

enum {
    CONTEXT_LINES = 3,
    GIT_FILE = 0100644,
    GIT_PROGRAM = 0100755,
    GIT_LINK = 0120000,
};

bool patch_is_text(struct bytes content)
{
    return content.size == 0 ||
           (!memchr(content.data, '\0', content.size) && text_is_utf8(content));
}

static bool is_named(const char *part, size_t length, const char *name)
{
    return length == strlen(name) && strncasecmp(part, name, length) == 0;
}

/* git also refuses what Windows would take for ".git". */
static bool is_git_folder(const char *part)
{
    size_t length = strcspn(part, "/\\:");

    while (length > 0 && (part[length - 1] == ' ' || part[length - 1] == '.'))
        length--;
    return is_named(part, length, ".git") || is_named(part, length, "git~1");
}

bool patch_takes_path(const char *path)
{
    for (const char *at = path; *at; at++)
        if ((at == path || at[-1] == '/' || at[-1] == '\\') && is_git_folder(at))
            return false;
    for (;; path++) {
        size_t length = strcspn(path, "/");

        if (length == 0 || is_named(path, length, ".") || is_named(path, length, ".."))
            return false;
        path += length;
        if (*path == '\0')
            return true;
    }
}

static unsigned git_mode(const struct patch_side *side)
{
    if (side->mode == 0)
        return 0;
    return S_ISLNK(side->mode) ? GIT_LINK : side->mode & S_IXUSR ? GIT_PROGRAM : GIT_FILE;
}

static bool needs_escape(unsigned char byte)
{
    return byte < ' ' || byte > '~' || byte == '"' || byte == '\\';
}

/* A name with anything unusual in it is written as a C string. */
static void append_name(struct buffer *patch, const char *prefix, const char *path)
{
    const char *quote = "";

    for (const char *at = path; *at; at++)
        if (*at == ' ' || needs_escape((unsigned char)*at))
            quote = "\"";
    buffer_printf(patch, "%s%s", quote, prefix);
    for (const char *at = path; *at; at++)
        if (needs_escape((unsigned char)*at))
            buffer_printf(patch, "\\%03o", (unsigned char)*at);
        else
            buffer_append(patch, at, 1);
    buffer_printf(patch, "%s", quote);
}

static void append_file_line(struct buffer *patch, const char *mark, const char *prefix,
                             const char *path, const struct patch_side *side)
{
    buffer_printf(patch, "%s ", mark);
    if (side->mode)
        append_name(patch, prefix, path);
    buffer_printf(patch, "%s\n", side->mode ? "" : "/dev/null");
}

static void append_line(struct buffer *patch, char mark, const struct lines *lines, size_t index)
{
    struct bytes line = lines_get(lines, index);

    buffer_append(patch, &mark, 1);
    buffer_append(patch, line.data, line.size);
    if (line.data[line.size - 1] != '\n')
        buffer_printf(patch, "\n\\ No newline at end of file\n");
}

/* A place in both texts. Lines that have not changed pair off, in order. */
struct place {
    size_t before;
    size_t after;
};

static bool is_changed(const struct lines *lines, size_t index)
{
    return index < lines->count && lines->changed[index];
}

/* Moves past unchanged lines, and returns how many there were. */
static size_t skip_unchanged(const struct lines *before, const struct lines *after,
                             struct place *at)
{
    size_t count = 0;

    for (; at->before < before->count && at->after < after->count && !before->changed[at->before] &&
           !after->changed[at->after];
         count++) {
        at->before++;
        at->after++;
    }
    return count;
}

static bool is_at_change(const struct lines *before, const struct lines *after, struct place at)
{
    return is_changed(before, at.before) || is_changed(after, at.after);
}

/* A hunk takes in each further change whose context would touch its own. */
static struct place find_hunk_end(const struct lines *before, const struct lines *after,
                                  struct place at)
{
    for (;;) {
        while (is_changed(before, at.before))
            at.before++;
        while (is_changed(after, at.after))
            at.after++;

        struct place end = at;
        size_t unchanged = skip_unchanged(before, after, &at);
        if (unchanged > 2 * CONTEXT_LINES || !is_at_change(before, after, at))
            return (struct place){end.before + MIN(unchanged, CONTEXT_LINES),
                                  end.after + MIN(unchanged, CONTEXT_LINES)};
    }
}

static void append_hunk(struct buffer *patch, const struct lines *before, const struct lines *after,
                        struct place at, struct place end)
{
    /* Lines count from 1, but an empty range is named by the line before it. */
    buffer_printf(patch, "@@ -%zu,%zu +%zu,%zu @@\n", at.before + (end.before > at.before),
                  end.before - at.before, at.after + (end.after > at.after), end.after - at.after);
    while (at.before < end.before || at.after < end.after)
        if (is_changed(before, at.before)) {
            append_line(patch, '-', before, at.before++);
        } else if (is_changed(after, at.after)) {
            append_line(patch, '+', after, at.after++);
        } else {
            append_line(patch, ' ', before, at.before++);
            at.after++;
        }
}

static void append_hunks(struct buffer *patch, struct bytes old_text, struct bytes new_text)
{
    AUTO(lines_free) struct lines before = lines_split(old_text);
    AUTO(lines_free) struct lines after = lines_split(new_text);
    struct place at = {0};

    lines_compare(&before, &after);
    for (;;) {
        size_t unchanged = skip_unchanged(&before, &after, &at);
        size_t lead = MIN(unchanged, CONTEXT_LINES);

        if (!is_at_change(&before, &after, at))
            return;

        struct place start = {at.before - lead, at.after - lead};
        at = find_hunk_end(&before, &after, at);
        append_hunk(patch, &before, &after, start, at);
    }
}

static void append_file(struct buffer *patch, const char *path, const struct patch_side *before,
                        const struct patch_side *after)
{
    unsigned old_mode = git_mode(before);
    unsigned new_mode = git_mode(after);
    bool same_content = bytes_equal(before->content, after->content);

    if (same_content && old_mode == new_mode)
        return;
    buffer_printf(patch, "diff --git ");
    append_name(patch, "a/", path);
    buffer_printf(patch, " ");
    append_name(patch, "b/", path);
    buffer_printf(patch, "\n");
    if (old_mode == 0)
        buffer_printf(patch, "new file mode %o\n", new_mode);
    else if (new_mode == 0)
        buffer_printf(patch, "deleted file mode %o\n", old_mode);
    else if (old_mode != new_mode)
        buffer_printf(patch, "old mode %o\nnew mode %o\n", old_mode, new_mode);
    if (same_content)
        return;
    append_file_line(patch, "---", "a/", path, before);
    append_file_line(patch, "+++", "b/", path, after);
    append_hunks(patch, before->content, after->content);
}

void patch_append(struct buffer *patch, const char *path, const struct patch_side *before,
                  const struct patch_side *after)
{
    static const struct patch_side absent;

    if (before->mode && after->mode && S_ISLNK(before->mode) != S_ISLNK(after->mode)) {
        append_file(patch, path, before, &absent);
        before = &absent;
    }
    append_file(patch, path, before, after);
}
