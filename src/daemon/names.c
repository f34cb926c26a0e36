#include "daemon/names.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

enum rank {
    NO_MATCH,
    OTHERS_NAME, /* only for a better message */
    ID_PREFIX,
    PUBLISHED_NAME,
    OWN_NAME,
    WHOLE_ID
};

int name_check(const char *kind, const char *name, struct error *err)
{
    bool valid = isalnum((unsigned char)name[0]) && strlen(name) < NAME_SIZE;
    struct id id;

    for (const char *next = name; valid && *next; next++)
        valid = isalnum((unsigned char)*next) || strchr("_.-", *next);
    if (!valid)
        return error_set(err, ERROR_INVALID,
                         "\"%.80s\" cannot be a %s's name: use up to %d letters, digits, \"_\", "
                         "\".\" and \"-\", and start with a letter or digit",
                         name, kind, NAME_SIZE - 1);
    if (id_parse(name, &id))
        return error_set(err, ERROR_INVALID, "\"%s\" cannot be a %s's name: it looks like an id",
                         name, kind);
    return 0;
}

static enum rank rank_of(const struct search *search, owner_id owner, const struct id *id,
                         const char *name)
{
    if (search->reference[0] == '\0' || !caller_may_use(search->caller, owner))
        return NO_MATCH;
    if (strcmp(search->reference, id->text) == 0)
        return WHOLE_ID;
    if (strcmp(search->reference, name) == 0)
        return owner == search->caller->owner ? OWN_NAME
               : owner == OWNER_EVERYONE      ? PUBLISHED_NAME
                                              : OTHERS_NAME;
    return text_starts_with(id->text, search->reference) ? ID_PREFIX : NO_MATCH;
}

void search_offer(struct search *search, void *object, owner_id owner, const struct id *id,
                  const char *name)
{
    int rank = (int)rank_of(search, owner, id, name);

    if (rank == NO_MATCH || rank < search->rank)
        return;
    search->ambiguous = rank == search->rank;
    search->rank = rank;
    search->best = object;
}

void *search_result(const struct search *search, const char *kind, const char *listing,
                    struct error *err)
{
    if (!search->best)
        error_set(err, ERROR_NOT_FOUND, "%s \"%.80s\" not found; see \"%s\"", kind,
                  search->reference, listing);
    else if (search->rank == OTHERS_NAME)
        error_set(err, ERROR_NOT_FOUND,
                  "you have no %s \"%.80s\", but another owner has; say whose, as in \"hutch "
                  "--owner user:NAME\"",
                  kind, search->reference);
    else if (search->ambiguous)
        error_set(err, ERROR_INVALID, "more than one %s matches \"%.80s\"; give more of its id",
                  kind, search->reference);
    else
        return search->best;
    return NULL;
}
