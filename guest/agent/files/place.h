/*
 * Finding files. Every path is resolved by the kernel as though `root_fd` were the root, so no
 * link or ".." leads out of it. Paths are bytes in any encoding.
 */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "base/error.h"

/* A name in a folder, which need not exist. Calls on the two must not follow a link. */
struct place {
    char *path; /* absolute */
    int folder_fd;
    const char *name; /* points into `path`; "." if that ends in no name */
};

/* Who gets what is made. With (uid_t)-1, whoever makes it. */
struct place_owner {
    uid_t uid;
    gid_t gid;
};

enum place_flags {
    PLACE_FOLLOW = 1 << 0,       /* if it is a link, find what that points to */
    PLACE_MAKE_PARENTS = 1 << 1, /* for `owner`, which may be NULL */
};

#define AUTO_PLACE AUTO(place_close)
#define PLACE_CLOSED ((struct place){.folder_fd = -1})
#define PLACE_NO_OWNER ((struct place_owner){(uid_t)-1, (gid_t)-1})

/* An absolute path without "." or doubled and final slashes. ".." stays. The caller frees it. */
char *place_join(const char *folder, const char *path);

/* Whether the absolute `path` is `folder` or lies below it. */
bool place_is_within(const char *path, const char *folder);

/* `path` comes from place_join(). */
int place_find(struct place *place, int root_fd, const char *path, unsigned flags,
               const struct place_owner *owner, struct error *err);
int place_stat(const struct place *place, struct stat *status, struct error *err);
void place_close(struct place *place);

/* Like open(), and it sets errno alone. */
int place_open(int root_fd, const char *path, int flags);

/* Refuses all but regular files, before opening them: a FIFO or a device might never answer. */
int place_open_regular(int root_fd, const char *path, int flags, struct stat *status,
                       struct error *err);
int place_check_regular(const struct stat *status, const char *path, struct error *err);

/* Makes a folder and its missing parents, and returns it opened with O_PATH. */
int place_make_folders(int root_fd, const char *path, const struct place_owner *owner,
                       struct error *err);

/* Where a link points, for the caller to free; or NULL with errno. */
char *place_read_link(int folder_fd, const char *name);

/* Fills in "<action> <path>: <errno's text>" with the code that suits errno. Returns -1. */
int place_error(struct error *err, const char *action, const char *path);
