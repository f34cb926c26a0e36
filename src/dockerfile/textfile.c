#include "dockerfile/textfile.h"

#include <iconv.h>
#include <string.h>

static bool starts_with(struct bytes content, const char *prefix)
{
    return content.size >= strlen(prefix) && memcmp(content.data, prefix, strlen(prefix)) == 0;
}

/* Windows PowerShell writes this. Where glibc has no converters, the file has to be saved again. */
static int append_utf16(struct buffer *text, struct bytes content, struct error *err)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    size_t room = 2 * content.size;
    char *input = (char *)content.data;
    char *output = (char *)buffer_reserve(text, room);
    bool converted = false;

    if ((intptr_t)converter != -1) {
        converted = iconv(converter, &input, &content.size, &output, &room) != (size_t)-1;
        iconv_close(converter);
    }
    text->size = (size_t)(output - (char *)text->data);
    return converted ? 0 : error_set(err, ERROR_INVALID, "it is in UTF-16; save it as UTF-8");
}

int textfile_open(struct textfile *lines, struct bytes content, struct error *err)
{
    size_t bom = starts_with(content, "\xef\xbb\xbf") ? 3 : 0;

    if (starts_with(content, "\xff\xfe") || starts_with(content, "\xfe\xff")) {
        if (append_utf16(&lines->text, content, err) < 0)
            return -1;
    } else if (content.size > bom) {
        buffer_append(&lines->text, content.data + bom, content.size - bom);
    }

    char *text = buffer_string(&lines->text);
    if (strlen(text) != lines->text.size)
        return error_set(err, ERROR_INVALID, "it is not text: it holds a NUL byte");
    if (!strchr(text, '\n'))
        while ((text = strchr(text, '\r')))
            *text = '\n';
    return 0;
}

char *textfile_next_line(struct textfile *lines)
{
    if (lines->offset >= lines->text.size)
        return NULL;

    char *line = (char *)lines->text.data + lines->offset;
    size_t length = strcspn(line, "\n");

    lines->offset += length + 1;
    lines->number++;
    while (length > 0 && line[length - 1] == '\r')
        length--;
    line[length] = '\0';
    return line;
}

void textfile_free(struct textfile *lines)
{
    buffer_free(&lines->text);
}

char *textfile_trim(char *line)
{
    size_t length = strlen(line);

    while (length > 0 && strchr(TEXTFILE_BLANKS, line[length - 1]))
        line[--length] = '\0';
    return line + strspn(line, TEXTFILE_BLANKS);
}
