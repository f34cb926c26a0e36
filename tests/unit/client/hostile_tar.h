/* Tars that try to get out of a folder, and a scene in which it shows if one does. */
#pragma once

#include "client/unpack.h"

/* `type` is tar's: '0' a file, '1' a hard link, '2' a symbolic link, '3' a device, '5' a folder. */
struct tar_member {
    char type;
    const char *name;
    const char *text; /* a file's content, or a link's target */
    unsigned mode;
};

/* Writes a header by hand, since a library would refuse or repair some of these. */
void tar_append(struct buffer *tar, struct tar_member member);

/* Turns any bytes into a tar of links, files and folders whose names are apt to meet. */
void tar_from_choices(struct buffer *tar, struct bytes choices, const char *outside);

/* Unpacks from memory, in small pieces, into `folder`. */
int tar_unpack(struct bytes tar, const char *folder, struct unpack *unpack, struct error *err);

/*
 * `outside` and `destination` lie side by side, deeper in `root` than a generated tar can climb.
 * The destination starts with links to the outside: "link", "file-link" and the hard link "hard".
 */
struct scene {
    const char *root;
    char *outside;
    char *destination;
    struct buffer before;
};

void scene_set_up(struct scene *scene, const char *root);

/* What is wrong, or NULL. It then puts the destination back as it was. */
const char *scene_check_and_reset(struct scene *scene);
void scene_free(struct scene *scene);
