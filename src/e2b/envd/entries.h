/* Files as envd describes them. */
#pragma once

#include "e2b/call.h"

/* From the daemon's view of a file. A link has the type of what it points to, which is asked for.
 */
json_object *e2b_entry_of(struct client *client, const char *sandbox, json_object *file);

json_object *e2b_entry_at(struct client *client, const char *sandbox, const char *path,
                          struct error *err);
