/*
 * Who is asking, and what they may touch. A request acts for exactly one owner: it makes things for
 * that owner, and sees only that owner's and those that are published. An admin sees all.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/owner.h"

struct caller {
    uid_t uid; /* of the process that asks. It is for the record, and grants nothing */
    owner_id owner;
    bool admin;
    bool narrowed; /* it named the owner, and then even an admin sees only what that one does */
};

/* The daemon's own user, who owns templates and the pools in the config. */
struct caller caller_self(void);

/* For work that the daemon does with an owner's rights. */
struct caller caller_for(owner_id owner);

bool caller_is_admin(const struct caller *caller);
bool caller_sees_all(const struct caller *caller);

/* Whether it is the caller's own, or the caller sees all. That is the right to change it too. */
bool caller_may_see(const struct caller *caller, owner_id owner);

/* The same, or it is published: for reading and starting from images, checkpoints and pools. */
bool caller_may_use(const struct caller *caller, owner_id owner);

/* For a thing that the caller may use. `kind` is a word such as "image". */
int caller_check_may_change(const struct caller *caller, owner_id owner, const char *kind,
                            const char *name, struct error *err);

/* Root and the daemon's own user, who could do anything to the daemon as it is. */
bool owner_is_operator(owner_id owner);
