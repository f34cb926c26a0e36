/*
 * Templates and snapshots, which are both checkpoints. All that E2B knows of one is in the
 * checkpoint's name, "e2b.KSERIAL.NAME.TAG", where K is its kind. A name is never reused: of two
 * with one NAME and TAG the newer counts, and the older is removed once that has been stored.
 */
#pragma once

#include "e2b/call.h"

#define E2B_DEFAULT_TAG "default"

enum e2b_kind {
    E2B_KIND_BUILT = 't',
    E2B_KIND_SNAPSHOT = 's',
    E2B_KIND_FILES = 'f', /* a snapshot whose memory is not to be used */
};

enum {
    E2B_SERIAL_LENGTH = 8,
    E2B_MAX_NAME_AND_TAG = 48, /* what a checkpoint's name has room for */
};

struct e2b_template {
    enum e2b_kind kind;
    char serial[E2B_SERIAL_LENGTH + 1]; /* of its build */
    char name[E2B_MAX_NAME_AND_TAG + 1];
    char tag[E2B_MAX_NAME_AND_TAG + 1]; /* "" if a reference gave none */
    json_object *checkpoint;            /* the daemon's view, borrowed from a list */
};

/* Gives it a kind, a new serial and a name that is made up. */
struct e2b_template e2b_template_new(enum e2b_kind kind);

/* Each sets part of a template: from "[TEAM/]NAME[:TAG]", where the team means nothing, or a tag.
 */
int e2b_template_set_name(struct e2b_template *template, const char *reference, struct error *err);
int e2b_template_set_tag(struct e2b_template *template, const char *tag, struct error *err);

/* False if the checkpoint is not a template. */
bool e2b_template_of(struct e2b_template *template, json_object *checkpoint);

/* Sets "templateID", and "buildID", which is the serial as a UUID. */
void e2b_template_put_ids(json_object *view, const struct e2b_template *template);

/* The checkpoints that are templates and have not been replaced, oldest first. */
json_object *e2b_templates_list(struct client *client, struct error *err);

/* Looks in such a list. A reference without a tag means the default one. */
int e2b_template_find(struct e2b_template *found, json_object *list, const char *reference,
                      struct error *err);

/* Whether Hutch's default image stands in for this template of E2B's. */
bool e2b_template_is_standard(const char *reference);

/* Saves a sandbox as this template. */
int e2b_template_save(struct client *client, const char *sandbox,
                      const struct e2b_template *template, struct error *err);

/* Removes one tag, or all of them if it has none. Returns how many there were. */
int e2b_template_remove(struct client *client, const struct e2b_template *template,
                        struct error *err);

/*
 * Creates a sandbox, and returns the daemon's view. `reference` is a template, or else an image
 * that the daemon has. With NULL, `request` says where to start, which must be an image.
 */
json_object *e2b_template_start(struct client *client, const char *reference, json_object *request,
                                struct error *err);
