/* Owners as people know them: by name. */
#pragma once

#include "cli/table.h"

/* The "owner" of an API object, such as "group:research". The caller frees it. */
char *owners_name(json_object *object);

/* Gives a table that has a row for each item a column of owners, unless all are this user's. */
void owners_add_column(struct table *table, json_object *items);
