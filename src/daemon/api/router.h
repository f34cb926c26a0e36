/* Takes a request whose head has been read to its route's handler. */
#pragma once

#include "daemon/api/call.h"

/* `tables` ends with NULL. Of the routes that fit a path, the one with the fewest parameters wins.
 */
int router_dispatch(const struct route *const *tables, struct call *call, struct error *err);
