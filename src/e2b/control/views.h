/* Sandboxes as the control API describes them. */
#pragma once

#include "e2b/call.h"

/* What a list shows. */
json_object *e2b_view_listed(const struct e2b_box *box);

/* The same, with its settings and all that a client needs in order to use it. */
json_object *e2b_view_whole(const struct e2b_server *server, const struct e2b_box *box);
