/*
 * A box is a sandbox of any platform: Hutch, Firecracker or a container runtime. The rows are
 * written against this interface, so that every platform is timed by the same code.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define ARGV(...) ((const char *const[]){__VA_ARGS__, NULL})

enum {
    BOX_TIMEOUT_MS = 5 * 60 * 1000, /* for any one step */
};

/* How a box keeps track of its changes, where the platform has a choice. */
enum box_snapshots {
    BOX_FULL_SNAPSHOTS,
    BOX_DIFF_SNAPSHOTS,
};

/* Each platform embeds this in a struct of its own. */
struct box {
    struct platform *platform;
    int64_t preparation_ns; /* how much of its last fork came before it was paused */
};

struct outcome {
    int64_t first_byte_ns; /* when it came */
    struct buffer output;  /* of both streams */
    int exit_code;
};

struct platform {
    const char *name;
    size_t stride; /* a slow platform takes part in one round in this many */

    /* Does all that may be done ahead of a request, and leaves the host idle. */
    int (*prepare)(struct platform *platform, struct error *err);
    struct box *(*create)(struct platform *platform, enum box_snapshots snapshots,
                          struct error *err);
    int (*run)(struct box *box, const char *const *argv, struct outcome *outcome,
               struct error *err);
    void (*remove)(struct box *box);

    /* Containers have none of these. Children that were made stay there if the fork fails. */
    int (*fork)(struct box *parent, struct box **children, size_t count, struct error *err);
    int (*upload)(struct box *box, const char *path, struct bytes content, struct error *err);
    int (*download)(struct box *box, const char *path, size_t *size, struct error *err);
};

/* An entry may be NULL. */
struct boxes {
    struct box **each;
    size_t count;
};

#define AUTO_BOX AUTO(box_remove)
#define AUTO_BOXES AUTO(boxes_remove)

struct box *box_create(struct platform *platform, struct error *err);
void box_remove(struct box **box);

/* Runs a command that must succeed, and appends what it prints to `output`, which may be NULL. */
int box_run(struct box *box, const char *const *argv, struct buffer *output, struct error *err);

/* Runs the command that all rows time, checks its output, and tells when that began. */
int box_answer(struct box *box, int64_t *answered_ns, struct error *err);

/* For platforms, as output arrives. */
void outcome_add(struct outcome *outcome, struct bytes output);

struct boxes boxes_new(size_t count);
void boxes_remove(struct boxes *boxes);

/*
 * Has all answer at the same time, and fills in `answered_ns`, which has room for each. Those that
 * are NULL are first created on `platform`.
 */
int boxes_answer(struct boxes *boxes, struct platform *platform, int64_t *answered_ns,
                 struct error *err);

/* Calls `job` with each index below `count`, `width` at a time. None begins after one has failed.
 */
typedef int (*box_job)(void *context, size_t index, struct error *err);
int box_jobs(box_job job, void *context, size_t count, size_t width, struct error *err);
