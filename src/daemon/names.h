/* The names that users give to sandboxes, checkpoints and pools, and finding things by them. */
#pragma once

#include "daemon/daemon.h"

/* `kind` is a word for the message, such as "sandbox". */
int name_check(const char *kind, const char *name, struct error *err);

/*
 * Finds the one object that a reference means. In order of preference it is an id, a name of the
 * caller's own, a published name, or the start of an id. Even for an admin it is never another's
 * name, or any user could catch what an admin sends to a name that is mistyped or gone.
 */
struct search {
    const struct caller *caller;
    const char *reference;
    void *best;
    int rank;
    bool ambiguous;
};

void search_offer(struct search *search, void *object, owner_id owner, const struct id *id,
                  const char *name);

/* `listing` is the command that lists this kind. */
void *search_result(const struct search *search, const char *kind, const char *listing,
                    struct error *err);
