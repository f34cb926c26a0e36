/*
 * The sandboxes and checkpoints that a model may use. It knows them by names that mean something
 * only here, and no name that it gives is passed on to the daemon. So it cannot reach another
 * sandbox of the user's, which might have a wider network.
 */
#pragma once

#include "client/lease.h"

#define MAIN_BOX "main"

struct box {
    char name[32];
    char *id;               /* NULL until the main one is first used, and once a box is gone */
    struct fiber_lock turn; /* calls to one sandbox run in the order in which they came */
    TAILQ_ENTRY(box) link;
};

struct boxes {
    /* The caller's part. */
    struct client *client; /* which nothing cancels */
    int (*connect)(void *context, struct error *err);
    json_object *(*open_main)(void *context, const char *lease, struct error *err);
    void *context;
    bool borrows_main; /* it was there before; it stays, and so do the checkpoints */
    size_t most_forks;

    bool connected;
    struct lease lease;
    TAILQ_HEAD(, box) all;
    size_t forks_begun; /* and not listed yet */
    unsigned forks_made;
    unsigned checkpoints_made;
    json_object *checkpoints; /* from name to id */
};

/* Asks nothing of the daemon yet. */
void boxes_init(struct boxes *boxes);

/* Removes all that was made. No call may be in flight. */
void boxes_close(struct boxes *boxes);

/* NULL is the main one. A box lasts until boxes_close(). */
struct box *boxes_find(struct boxes *boxes, const char *name, struct error *err);

/* The rest are for whoever has the box's turn. This one makes sure that it has an id. */
int boxes_prepare(struct boxes *boxes, struct box *box, struct error *err);

/* After a failed request: restarts a crashed sandbox, or forgets one that is gone, and says so. */
void boxes_recover(struct boxes *boxes, struct box *box, struct client *client, struct error *err);

/* Appends the names of the new forks. */
int boxes_fork(struct boxes *boxes, struct box *box, size_t count, struct buffer *names,
               struct error *err);
int boxes_remove(struct boxes *boxes, struct box *box, struct error *err);

/* Chooses a name if `name` is NULL, and appends the one that it used. */
int boxes_checkpoint(struct boxes *boxes, struct box *box, const char *name, struct buffer *used,
                     struct error *err);
int boxes_rollback(struct boxes *boxes, struct box *box, const char *name, struct error *err);
