#include "daemon/users/caller.h"

#include <unistd.h>

struct caller caller_self(void)
{
    return (struct caller){.uid = geteuid(), .owner = geteuid(), .admin = true};
}

struct caller caller_for(owner_id owner)
{
    return (struct caller){.uid = geteuid(), .owner = owner};
}

bool caller_is_admin(const struct caller *caller)
{
    return caller->admin;
}

bool caller_sees_all(const struct caller *caller)
{
    return caller->admin && !caller->narrowed;
}

bool caller_may_see(const struct caller *caller, owner_id owner)
{
    return caller->owner == owner || caller_sees_all(caller);
}

bool caller_may_use(const struct caller *caller, owner_id owner)
{
    return owner == OWNER_EVERYONE || caller_may_see(caller, owner);
}

int caller_check_may_change(const struct caller *caller, owner_id owner, const char *kind,
                            const char *name, struct error *err)
{
    if (caller->owner == owner || caller->admin)
        return 0;
    return error_set(err, ERROR_DENIED,
                     "%s \"%.200s\" is published; only an admin may change or remove it", kind,
                     name);
}

bool owner_is_operator(owner_id owner)
{
    return owner == 0 || owner == geteuid();
}
