/*
 * Keeps one user's clients from taking all of something that every client needs. A user may hold no
 * more than is then left for the others: the first gets half, the second a quarter, and so on.
 * Root and the daemon's own user are held only to the total.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum share_kind {
    SHARE_CONNECTIONS,
    SHARE_MEMORY,
    SHARE_KINDS,
};

bool share_take(enum share_kind kind, uid_t user, size_t amount, size_t total);
void share_return(enum share_kind kind, uid_t user, size_t amount);

/* By all users. */
size_t share_in_use(enum share_kind kind);
