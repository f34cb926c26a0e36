/* Aligned columns. Cells are escaped as they are added, since a guest may have chosen their text.
 */
#pragma once

#include "base/json.h"

#define AUTO_TABLE AUTO(table_free)

struct table {
    size_t columns;
    char **cells; /* row by row, from the titles on */
    size_t count;
};

/* `titles` are separated by commas. */
struct table table_new(const char *titles);
void table_free(struct table *table);

/* Each adds the next cell. */
void table_add(struct table *table, const char *text);
void table_addf(struct table *table, const char *format, ...) PRINTF_LIKE(2, 3);

/* Adds a cell for each of these members of an API object, which are separated by commas. */
void table_add_members(struct table *table, json_object *object, const char *keys);

/* Moves the columns of `right`, which has as many rows, to the end of the table's. */
void table_join(struct table *table, struct table *right);

void table_render(const struct table *table, struct buffer *out);

/* When `quiet`, only the first column, without its title. */
void table_print(const struct table *table, bool quiet);
