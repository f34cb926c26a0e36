/* Visits what a folder holds, in the order of the names. It follows no link and enters no mount. */
#pragma once

#include "agent/files/place.h"

struct walk_entry {
    int folder_fd;
    const char *name;
    const char *path;
    struct stat status;
};

struct walk {
    /* Comes before a folder's content. Entries that vanish meanwhile are passed over. */
    int (*visit)(struct walk *walk, const struct walk_entry *entry, struct error *err);

    /* Optional: comes after it, and after any other entry's visit. */
    int (*leave)(struct walk *walk, const struct walk_entry *entry, struct error *err);

    uint64_t depth;   /* how many levels to visit; 0 for all */
    bool skip_denied; /* a folder further down that may not be read counts as empty */
};

/* Entries' paths start with `path`, which names the folder `name` in `folder_fd`. */
int walk_folder(struct walk *walk, int folder_fd, const char *name, const char *path,
                struct error *err);

/* Each level costs a descriptor and a stack frame, so there is a limit. */
int walk_check_depth(uint64_t level, const char *path, struct error *err);

/* The names in one or more folders. A zeroed one is empty. */
struct walk_names {
    char **items;
    size_t count;
};

#define AUTO_NAMES AUTO(walk_names_free)

/* Adds the names in the open folder, and leaves them all sorted and unique. Sets errno alone. */
int walk_names_add(struct walk_names *names, int fd);
void walk_names_free(struct walk_names *names);

/* "folder/name", for the caller to free. */
char *walk_child_path(const char *folder, const char *name);
