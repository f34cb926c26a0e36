#include "e2b/wire/multipart.h"

#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/text.h"

enum {
    MAX_BOUNDARY = 200,
    MAX_PART_HEAD = 32 * KIB,
};

static const char disposition[] = "Content-Disposition:";

/* The SDKs write a file's name as browsers do, where "%" itself stays as it is. */
static const struct {
    const char *escape;
    char meaning;
} escapes[] = {{"%22", '"'}, {"%0D", '\r'}, {"%0A", '\n'}, {"\\\\", '\\'}, {"\\\"", '"'}};

/* Reads a token or a quoted string, and returns what follows it. */
static const char *read_value(const char *at, struct buffer *value)
{
    if (*at != '"') {
        buffer_append(value, at, strcspn(at, "; \t"));
        return at + value->size;
    }
    for (at++; *at && *at != '"';) {
        size_t i = 0;

        while (i < ARRAY_SIZE(escapes) && !text_starts_with(at, escapes[i].escape))
            i++;
        buffer_append(value, i < ARRAY_SIZE(escapes) ? &escapes[i].meaning : at, 1);
        at += i < ARRAY_SIZE(escapes) ? strlen(escapes[i].escape) : 1;
    }
    return at;
}

/* From a header such as `form-data; name="file"`. NULL if it is not there. */
static char *find_parameter(const char *header, const char *wanted)
{
    for (const char *at = header; (at = strchr(at, ';'));) {
        const char *name = at + 1 + strspn(at + 1, " \t");
        size_t length = strcspn(name, "=;");
        AUTO_BUFFER struct buffer value = {0};

        at = name[length] == '=' ? read_value(name + length + 1, &value) : name + length;
        if (length == strlen(wanted) && strncasecmp(name, wanted, length) == 0)
            return alloc_string(buffer_string(&value));
    }
    return NULL;
}

static struct bytes unused(const struct e2b_multipart *form)
{
    return (struct bytes){form->held.data + form->used, form->held.size - form->used};
}

static int fill(struct e2b_multipart *form, struct error *err)
{
    struct bytes piece;

    if (form->input->next(form->input, &piece, err) < 0)
        return -1;
    if (piece.size == 0)
        return error_set(err, ERROR_INVALID, "the form ends before its last boundary");
    buffer_consume(&form->held, form->used);
    form->used = 0;
    buffer_append(&form->held, piece.data, piece.size);
    return 0;
}

static int next_content(struct e2b_source *source, struct bytes *piece, struct error *err)
{
    struct e2b_multipart *form = CONTAINER_OF(source, struct e2b_multipart, source);
    size_t length = strlen(form->delimiter);

    for (*piece = (struct bytes){0}; !form->at_delimiter && piece->size == 0;) {
        struct bytes rest = unused(form);
        const uint8_t *found = memmem(rest.data, rest.size, form->delimiter, length);

        if (found) {
            *piece = (struct bytes){rest.data, (size_t)(found - rest.data)};
            form->used += piece->size + length;
            form->at_delimiter = true;
        } else if (rest.size > length) {
            *piece = (struct bytes){rest.data, rest.size - length};
            form->used += piece->size;
        } else if (fill(form, err) < 0) {
            return -1;
        }
    }
    return 0;
}

/* The caller frees the line, which is without its end. `room` counts down. */
static char *read_line(struct e2b_multipart *form, size_t *room, struct error *err)
{
    for (;;) {
        struct bytes rest = unused(form);
        const uint8_t *end = memmem(rest.data, MIN(rest.size, *room), "\r\n", 2);

        if (end) {
            size_t length = (size_t)(end - rest.data);

            form->used += length + 2;
            *room -= length + 2;
            return alloc_printf("%.*s", (int)length, (const char *)rest.data);
        }
        if (rest.size >= *room) {
            error_set(err, ERROR_INVALID, "a part's headers are longer than %d bytes",
                      MAX_PART_HEAD);
            return NULL;
        }
        if (fill(form, err) < 0)
            return NULL;
    }
}

static int read_part_head(struct e2b_multipart *form, struct error *err)
{
    size_t room = MAX_PART_HEAD;
    AUTO_FREE char *padding = read_line(form, &room, err);

    if (!padding)
        return -1;
    if (padding[strspn(padding, " \t")] != '\0')
        return error_set(err, ERROR_INVALID, "a part's content holds the form's boundary");
    for (;;) {
        AUTO_FREE char *line = read_line(form, &room, err);

        if (!line || *line == '\0')
            return line ? 0 : -1;
        if (!form->name && !form->filename &&
            strncasecmp(line, disposition, strlen(disposition)) == 0) {
            form->name = find_parameter(line, "name");
            form->filename = find_parameter(line, "filename");
        }
    }
}

int e2b_multipart_next(struct e2b_multipart *form, struct error *err)
{
    free(TAKE(form->name));
    free(TAKE(form->filename));
    for (struct bytes skipped; !form->at_delimiter;)
        if (next_content(&form->source, &skipped, err) < 0)
            return -1;
    while (unused(form).size < 2)
        if (fill(form, err) < 0)
            return -1;
    if (memcmp(unused(form).data, "--", 2) == 0)
        return 0;
    form->at_delimiter = false;
    return read_part_head(form, err) < 0 ? -1 : 1;
}

int e2b_multipart_init(struct e2b_multipart *form, const char *content_type,
                       struct e2b_source *input, struct error *err)
{
    AUTO_FREE char *boundary = find_parameter(content_type, "boundary");

    *form = (struct e2b_multipart){.source = {next_content}, .input = input};
    if (!boundary || *boundary == '\0' || strlen(boundary) > MAX_BOUNDARY)
        return error_set(err, ERROR_INVALID, "the form's Content-Type needs a boundary");
    form->delimiter = alloc_printf("\r\n--%s", boundary);
    buffer_printf(&form->held, "\r\n"); /* the first boundary has no line before it */
    return 0;
}

void e2b_multipart_free(struct e2b_multipart *form)
{
    free(TAKE(form->name));
    free(TAKE(form->filename));
    free(TAKE(form->delimiter));
    buffer_free(&form->held);
}
