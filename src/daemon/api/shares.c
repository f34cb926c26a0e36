#include "daemon/api/shares.h"

#include <sys/queue.h>
#include <unistd.h>

#include "base/alloc.h"

/* One exists while its user holds anything. */
struct share {
    uid_t user;
    size_t held;
    LIST_ENTRY(share) link;
};

static struct {
    LIST_HEAD(, share) shares;
    size_t in_use;
} kinds[SHARE_KINDS];

static struct share *find(enum share_kind kind, uid_t user)
{
    struct share *share;

    LIST_FOREACH (share, &kinds[kind].shares, link)
        if (share->user == user)
            break;
    return share;
}

bool share_take(enum share_kind kind, uid_t user, size_t amount, size_t total)
{
    struct share *share = find(kind, user);
    size_t held = (share ? share->held : 0) + amount;
    size_t to_leave = user == 0 || user == geteuid() ? 0 : held;

    if (amount == 0)
        return true;
    if (kinds[kind].in_use + amount + to_leave > total)
        return false;
    if (!share) {
        share = NEW(struct share);
        share->user = user;
        LIST_INSERT_HEAD(&kinds[kind].shares, share, link);
    }
    share->held = held;
    kinds[kind].in_use += amount;
    return true;
}

void share_return(enum share_kind kind, uid_t user, size_t amount)
{
    struct share *share = find(kind, user);

    if (!share)
        return;
    kinds[kind].in_use -= amount;
    share->held -= amount;
    if (share->held == 0) {
        LIST_REMOVE(share, link);
        free(share);
    }
}

size_t share_in_use(enum share_kind kind)
{
    return kinds[kind].in_use;
}
