/* The process at the other end of a client's socket, as the kernel vouches for it. */
#pragma once

#include "config/users.h"
#include "daemon/users/caller.h"

#define OWNER_HEADER "Hutch-Owner"

struct peer {
    uid_t uid;
    gid_t *groups; /* as they were when it connected */
    size_t group_count;
};

int peer_identify(struct peer *peer, int fd, struct error *err);
void peer_free(struct peer *peer);

/* ERROR_DENIED if it may not use this daemon at all. */
int peer_admit(const struct peer *peer, const struct users_config *config, struct error *err);

/*
 * Makes the caller of an admitted peer's request. `owner` is the value of its OWNER_HEADER, or
 * NULL; looking a name up waits. If this fails, the caller is the peer acting for itself.
 */
int peer_act(const struct peer *peer, const struct users_config *config, const char *owner,
             struct caller *caller, struct error *err);
