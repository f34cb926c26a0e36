#include "cli/owners.h"

#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "cli/output.h"
#include "host/accounts.h"

char *owners_name(json_object *object)
{
    const char *text = output_member(object, "owner");
    owner_id owner;

    return owner_parse(text, &owner) ? accounts_describe(owner) : alloc_string(text);
}

static const char *owner_at(json_object *items, size_t index)
{
    return output_member(json_object_array_get_idx(items, index), "owner");
}

static bool are_all_ours(json_object *items)
{
    for (size_t i = 0; i < json_length(items); i++)
        if (strcmp(owner_at(items, i), owner_text(geteuid()).text) != 0)
            return false;
    return true;
}

void owners_add_column(struct table *table, json_object *items)
{
    if (are_all_ours(items))
        return;

    AUTO_JSON json_object *names = json_object_new_object(); /* a look-up may be slow */
    AUTO_TABLE struct table column = table_new("OWNER");
    for (size_t i = 0; i < json_length(items); i++) {
        if (!json_get_string(names, owner_at(items, i))) {
            AUTO_FREE char *name = owners_name(json_object_array_get_idx(items, i));

            json_put_string(names, owner_at(items, i), name);
        }
        table_add(&column, json_get_string(names, owner_at(items, i)));
    }
    table_join(table, &column);
}
