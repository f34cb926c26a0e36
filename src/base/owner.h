/* Whom a thing belongs to: a user, a Unix group, or everyone. The numbers are stored. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A user's id as it is, OWNER_GROUP plus a group's id, or OWNER_EVERYONE. No uid_t can hold it. */
typedef int64_t owner_id;

#define OWNER_GROUP (INT64_C(1) << 32)
#define OWNER_EVERYONE (INT64_C(2) << 32)

#define OWNER_USER_PREFIX "user:"
#define OWNER_GROUP_PREFIX "group:"

struct owner_text {
    char text[sizeof(OWNER_GROUP_PREFIX "4294967295")];
};

/* "user:1000", "group:50" or "everyone", and back. */
struct owner_text owner_text(owner_id owner);
bool owner_parse(const char *text, owner_id *owner);

bool owner_is_group(owner_id owner);
