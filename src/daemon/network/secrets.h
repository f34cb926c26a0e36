/*
 * Users' secrets: values that gateways add to requests, and that nothing else is ever given. Each
 * is a file in the state folder rather than a row, since a catalog keeps copies of what it deletes.
 * No error quotes a value.
 */
#pragma once

#include "base/fiber.h"
#include "base/json.h"
#include "base/owner.h"
#include "egress/secret.h"

enum {
    SECRET_MAX_NAME = 63,
    SECRET_MAX_HOSTS = 32,
    SECRETS_PER_OWNER = 256,
};

struct secret {
    owner_id owner;
    char name[SECRET_MAX_NAME + 1];
    char *value;
    json_object *hosts; /* objects with "host", "header", "prefix" and "user" */
    int64_t updated_ms;
    LIST_ENTRY(secret) link;
};

/* A zeroed one is empty. Its secrets are borrowed until the next wait. */
struct secrets {
    char *folder;
    LIST_HEAD(, secret) all; /* by name */
    struct fiber_lock changing;
};

/* A file that cannot be read is logged and passed over. */
void secrets_load(struct secrets *secrets, const char *folder);
void secrets_free(struct secrets *secrets);

const struct secret *secret_find(const struct secrets *secrets, owner_id owner, const char *name,
                                 struct error *err);

/*
 * NULL `hosts` keeps those that the secret has. A value is never kept: whoever could bind it to a
 * host of their own could read it.
 */
int secret_set(struct secrets *secrets, owner_id owner, const char *name, const char *value,
               json_object *hosts, struct error *err);
int secret_remove(struct secrets *secrets, owner_id owner, const char *name, struct error *err);

/* The secret as one of its hosts gets it. */
struct egress_secret secret_binding(const struct secret *secret, size_t index);
