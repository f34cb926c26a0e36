#include "mcp/edit.h"

#include <string.h>

static const uint8_t *find(struct bytes content, size_t from, struct bytes text)
{
    return from < content.size
               ? memmem(content.data + from, content.size - from, text.data, text.size)
               : NULL;
}

static bool has_crlf(struct bytes content)
{
    const uint8_t *newline = find(content, 0, bytes_of_string("\n"));

    return newline && newline > content.data && newline[-1] == '\r';
}

static struct bytes with_crlf(struct bytes text, struct buffer *storage)
{
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == '\n' && (i == 0 || text.data[i - 1] != '\r'))
            buffer_append(storage, "\r", 1);
        buffer_append(storage, &text.data[i], 1);
    }
    return buffer_bytes(storage);
}

static size_t line_of(struct bytes content, const uint8_t *place)
{
    size_t line = 1;

    for (const uint8_t *at = content.data; at < place; at++)
        line += *at == '\n';
    return line;
}

static void append(struct buffer *out, const uint8_t *data, size_t size)
{
    if (size > 0)
        buffer_append(out, data, size);
}

static int replace(struct edit *edit, struct bytes content, struct bytes old_text,
                   struct bytes new_text, struct buffer *out, struct error *err)
{
    const uint8_t *place = find(content, 0, old_text);
    size_t done = 0;

    if (!place)
        return error_set(err, ERROR_INVALID,
                         "old_text is not in the file; read it again, and mind the whitespace");
    edit->first_line = line_of(content, place);

    const uint8_t *second = find(content, (size_t)(place - content.data) + 1, old_text);
    if (second && !edit->everywhere)
        return error_set(err, ERROR_INVALID,
                         "old_text is at line %zu and again at line %zu; give more of what "
                         "surrounds it, or set replace_all",
                         edit->first_line, line_of(content, second));
    for (edit->count = 0; place; place = find(content, done, old_text), edit->count++) {
        append(out, content.data + done, (size_t)(place - content.data) - done);
        append(out, new_text.data, new_text.size);
        done = (size_t)(place - content.data) + old_text.size;
        if (out->size + content.size - done > EDIT_LARGEST_FILE)
            return error_set(err, ERROR_TOO_LARGE, "the file would grow past %d MiB",
                             (int)(EDIT_LARGEST_FILE / MIB));
    }
    append(out, content.data + done, content.size - done);
    return 0;
}

int edit_apply(struct edit *edit, struct bytes content, struct buffer *out, struct error *err)
{
    AUTO_BUFFER struct buffer old_storage = {0};
    AUTO_BUFFER struct buffer new_storage = {0};

    if (edit->old_text.size == 0)
        return error_set(err, ERROR_INVALID, "old_text is empty; write_file makes a new file");
    if (has_crlf(content) && find(content, 0, with_crlf(edit->old_text, &old_storage)))
        return replace(edit, content, buffer_bytes(&old_storage),
                       with_crlf(edit->new_text, &new_storage), out, err);
    return replace(edit, content, edit->old_text, edit->new_text, out, err);
}
