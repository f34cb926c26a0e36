#include "base/owner.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

#define EVERYONE "everyone"

bool owner_is_group(owner_id owner)
{
    return owner >= OWNER_GROUP && owner < OWNER_EVERYONE;
}

struct owner_text owner_text(owner_id owner)
{
    struct owner_text result = {EVERYONE};

    if (owner != OWNER_EVERYONE)
        snprintf(result.text, sizeof(result.text), "%s%u",
                 owner_is_group(owner) ? OWNER_GROUP_PREFIX : OWNER_USER_PREFIX, (uint32_t)owner);
    return result;
}

/* The highest id is what system calls take for "none". */
static bool parse_id(const char *text, const char *prefix, owner_id first, owner_id *owner)
{
    uint64_t id;

    if (!text_starts_with(text, prefix) || !text_parse_u64(text + strlen(prefix), &id) ||
        id >= UINT32_MAX)
        return false;
    *owner = first + (owner_id)id;
    return true;
}

bool owner_parse(const char *text, owner_id *owner)
{
    if (strcmp(text, EVERYONE) == 0) {
        *owner = OWNER_EVERYONE;
        return true;
    }
    return parse_id(text, OWNER_USER_PREFIX, 0, owner) ||
           parse_id(text, OWNER_GROUP_PREFIX, OWNER_GROUP, owner);
}
