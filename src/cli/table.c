#include "cli/table.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "base/alloc.h"
#include "base/text.h"
#include "cli/output.h"

enum {
    GAP = 3
};

struct table table_new(const char *titles)
{
    AUTO_FREE char *copy = alloc_string(titles);
    struct table table = {0};

    for (char *rest = copy; rest; table.columns++)
        table_add(&table, strsep(&rest, ","));
    return table;
}

void table_free(struct table *table)
{
    while (table->count > 0)
        free(table->cells[--table->count]);
    free(TAKE(table->cells));
}

void table_add(struct table *table, const char *text)
{
    AUTO_BUFFER struct buffer safe = {0};

    text_append_printable(&safe, bytes_of_string(text));
    table->cells = alloc_resize(table->cells, table->count + 1, sizeof(*table->cells));
    table->cells[table->count++] = alloc_string(buffer_string(&safe));
}

void table_join(struct table *table, struct table *right)
{
    char **cells = alloc_array(table->count + right->count, sizeof(*cells));
    size_t count = 0;

    for (size_t row = 0; row < table->count / table->columns; row++) {
        for (size_t i = 0; i < table->columns; i++)
            cells[count++] = table->cells[row * table->columns + i];
        for (size_t i = 0; i < right->columns; i++)
            cells[count++] = TAKE(right->cells[row * right->columns + i]);
    }
    free(table->cells);
    *table = (struct table){table->columns + right->columns, cells, count};
}

void table_addf(struct table *table, const char *format, ...)
{
    AUTO_FREE char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        abort();
    va_end(arguments);
    table_add(table, text);
}

void table_add_members(struct table *table, json_object *object, const char *keys)
{
    AUTO_FREE char *copy = alloc_string(keys);

    for (char *rest = copy; rest;)
        table_add(table, output_member(object, strsep(&rest, ",")));
}

/* In a terminal's cells. Only here is the locale UTF-8: libarchive would normalise file names. */
static size_t width_of(const char *text)
{
    static locale_t utf8;
    mbstate_t state = {0};
    size_t width = 0;

    if (!utf8)
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);

    locale_t before = uselocale(utf8);
    for (const char *end = text + strlen(text); text < end;) {
        wchar_t character = L'?';
        size_t length = mbrtowc(&character, text, (size_t)(end - text), &state);

        width += (size_t)abs(wcwidth(character));
        text += length <= (size_t)(end - text) ? length : 1;
    }
    uselocale(before);
    return width;
}

void table_render(const struct table *table, struct buffer *out)
{
    AUTO_FREE size_t *widths = alloc_array(table->columns, sizeof(*widths));
    size_t padding = 0; /* held back, so that no line ends in spaces */

    for (size_t i = 0; i < table->count; i++)
        widths[i % table->columns] = MAX(widths[i % table->columns], width_of(table->cells[i]));
    for (size_t i = 0; i < table->count; i++) {
        if (table->cells[i][0] != '\0') {
            buffer_printf(out, "%*s%s", (int)padding, "", table->cells[i]);
            padding = 0;
        }
        padding += widths[i % table->columns] - width_of(table->cells[i]) + GAP;
        if ((i + 1) % table->columns == 0) {
            buffer_append(out, "\n", 1);
            padding = 0;
        }
    }
}

void table_print(const struct table *table, bool quiet)
{
    AUTO_BUFFER struct buffer text = {0};

    if (!quiet)
        table_render(table, &text);
    for (size_t i = table->columns; quiet && i < table->count; i += table->columns)
        buffer_printf(&text, "%s\n", table->cells[i]);
    output_text(buffer_bytes(&text));
}
