/* A request's network policy, for the routes that take one. */
#pragma once

#include "daemon/api/call.h"

/* Checks it for a sandbox of this owner, and rewrites it in its normal form. NULL passes. */
int network_field_check(const struct call *call, owner_id owner, json_object *network,
                        struct error *err);
