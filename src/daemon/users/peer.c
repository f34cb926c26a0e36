#include "daemon/users/peer.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "broker/operator.h"

int peer_identify(struct peer *peer, int fd, struct error *err)
{
    struct ucred credentials;
    socklen_t size = sizeof(credentials);
    socklen_t groups_size = 0;

    *peer = (struct peer){.uid = (uid_t)-1};
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0 ||
        (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &groups_size) < 0 && errno != ERANGE))
        return error_errno(err, "finding out who the client is");

    size_t count = 1 + groups_size / sizeof(gid_t);
    AUTO_FREE gid_t *groups = alloc_array(count, sizeof(gid_t));
    groups[0] = credentials.gid;
    if (count > 1 && getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups + 1, &groups_size) < 0)
        return error_errno(err, "finding out the client's groups");
    *peer = (struct peer){credentials.uid, TAKE(groups), count};
    return 0;
}

void peer_free(struct peer *peer)
{
    free(TAKE(peer->groups));
}

static bool is_part_of(const struct peer *peer, owner_id owner)
{
    for (size_t i = 0; i < peer->group_count; i++)
        if (owner == OWNER_GROUP + peer->groups[i])
            return true;
    return owner == peer->uid || owner == OWNER_EVERYONE;
}

static bool is_listed(const struct peer *peer, const struct owner_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        if (is_part_of(peer, list->items[i]))
            return true;
    return false;
}

static bool is_admin(const struct peer *peer, const struct users_config *config)
{
    return owner_is_operator(peer->uid) || is_listed(peer, &config->admin_groups);
}

int peer_admit(const struct peer *peer, const struct users_config *config, struct error *err)
{
    if (config->allowed.count == 0 || is_listed(peer, &config->allowed) || is_admin(peer, config))
        return 0;
    return error_set(
        err, ERROR_DENIED,
        "user %u may not use this daemon; its operator can add an \"allow\" line under "
        "[users], and a new group counts from your next login",
        peer->uid);
}

static int check_may_act_for(const struct peer *peer, const struct users_config *config,
                             owner_id owner, struct error *err)
{
    if (owner == OWNER_EVERYONE)
        return error_set(err, ERROR_INVALID,
                         "nobody acts for everyone; make the thing, and then publish it");
    if (owner == peer->uid || is_admin(peer, config))
        return 0;
    if (!owner_is_group(owner))
        return error_set(err, ERROR_DENIED, "only an admin may act for another user");
    if (!is_part_of(peer, owner))
        return error_set(err, ERROR_DENIED,
                         "you are not in that group; a new one counts from your next login");

    /* Or each of a user's groups would be a way around the user's own quota and ceiling. */
    if (config->quota_count > 0 && !users_config_find_quota(config, owner))
        return error_set(err, ERROR_DENIED,
                         "this daemon has quotas, so a group can own things only once the operator "
                         "has given it a section [quota %s]",
                         owner_text(owner).text);
    return 0;
}

int peer_act(const struct peer *peer, const struct users_config *config, const char *owner,
             struct caller *caller, struct error *err)
{
    owner_id wanted;

    *caller =
        (struct caller){.uid = peer->uid, .owner = peer->uid, .admin = is_admin(peer, config)};
    if (!owner || *owner == '\0')
        return 0;
    if (broker_find_account(owner, &wanted, err) < 0 ||
        check_may_act_for(peer, config, wanted, err) < 0)
        return error_wrap(err, "acting for \"%.80s\"", owner);
    caller->owner = wanted;
    caller->narrowed = true;
    return 0;
}
