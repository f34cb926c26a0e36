/*
 * The user's login for a registry, as `docker login` or `podman login` left it: in their files, or
 * with a credential helper that those name. It is sent with a request, as its "auth".
 */
#pragma once

#include "base/json.h"

/* Returns {"server", and "username" and "password" or "identity_token"}, or {} if there is none. */
json_object *login_find(const char *reference, struct error *err);

/* The same from one file's text. Only a helper's failure is ERROR_UNAVAILABLE. */
json_object *login_find_in(struct bytes file, const char *reference, struct error *err);
