/* This host's users and groups, by name. Looking a name up may ask a directory server, and blocks.
 */
#pragma once

#include "base/error.h"
#include "base/owner.h"

/* Reads what owner_parse() does, and "user:NAME" and "group:NAME". Any thread may call it. */
int accounts_find(const char *text, owner_id *owner, struct error *err);

/* For a host that has no accounts of its own: `finder` is then given all that has a name. */
typedef int account_finder(const char *text, owner_id *owner, struct error *err);
void accounts_delegate(account_finder *finder);

/* Such as "user:ada", or else as owner_text() writes it. The caller frees it. */
char *accounts_describe(owner_id owner);
