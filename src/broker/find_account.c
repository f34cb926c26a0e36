/* Names of users and groups, looked up without holding the loop up. */
#include "base/fiber.h"
#include "broker/operator.h"
#include "host/accounts.h"

struct lookup {
    const char *text;
    owner_id *owner;
    struct error *err;
    int result;
};

static void run_lookup(void *argument)
{
    struct lookup *lookup = argument;

    lookup->result = accounts_find(lookup->text, lookup->owner, lookup->err);
}

int broker_find_account(const char *text, owner_id *owner, struct error *err)
{
    static struct fiber_lock turn; /* or a slow directory server could take every worker */
    struct lookup lookup = {text, owner, err, -1};

    if (owner_parse(text, owner))
        return 0;

    FIBER_LOCKED(&turn);
    fiber_offload(run_lookup, &lookup);
    return lookup.result;
}
