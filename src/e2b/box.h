/*
 * A sandbox as E2B sees it. What Hutch has no field for is a JSON record in the label E2B_LABEL,
 * and a sandbox without that label does not exist here. E2B's metadata are its other labels.
 *
 * A sandbox is paused when it is hibernated and has no expiry. One that the daemon put to rest by
 * itself still has its expiry, counts as running, and wakes when it is used.
 */
#pragma once

#include "client/client.h"
#include "e2b/turn.h"

#define E2B_LABEL "hutch.e2b"

/* The SDKs switch features on by this. Of those up to it, only files' metadata is refused. */
#define E2B_ENVD_VERSION "0.6.4"

#define AUTO_BOX AUTO(e2b_box_free)
#define AUTO_VISIT AUTO(e2b_visit_end)

enum {
    E2B_DEFAULT_TIMEOUT_S = 300,
    E2B_LONGEST_TIMEOUT_S = 10 * 365 * 24 * 60 * 60,
};

/* A zeroed one is empty. */
struct e2b_box {
    const char *id;
    json_object *view;   /* the daemon's */
    json_object *record; /* template, timeout_s, auto_resume, internet, network, paused_id */
};

void e2b_box_free(struct e2b_box *box);

/* Shares `view`, in place of what the box held. False if it is not a sandbox of ours. */
bool e2b_box_adopt(struct e2b_box *box, json_object *view);

/* By its whole id. One that has crashed is ERROR_NOT_FOUND too, but is left in `box`. */
int e2b_box_find(struct e2b_box *box, struct client *client, const char *id, struct error *err);

/* The views of all of ours, oldest first. */
json_object *e2b_box_list(struct client *client, struct error *err);

bool e2b_box_is(const struct e2b_box *box, const char *state);
bool e2b_box_is_paused(const struct e2b_box *box);

/* In wall time; 0 if it has none. */
int64_t e2b_box_expiry_ms(const struct e2b_box *box);

/* Sets `ttl_s` in a request to the daemon, where 0 would mean never. */
void e2b_put_timeout(json_object *request, uint32_t timeout_s);

/* Sets `labels` in such a request. `metadata` may be NULL. */
void e2b_put_labels(json_object *request, json_object *metadata, json_object *record);

/* Held from finding a sandbox until it has been paused, resumed or given a timeout. */
struct e2b_turn *e2b_box_take_turn(const char *id);

/* How long it lives when something other than connect() wakes it. */
uint32_t e2b_box_waking_timeout_s(const struct e2b_box *box);

/* Each of these brings `box` up to date. */
int e2b_box_change(struct e2b_box *box, struct client *client, json_object *change,
                   struct error *err);
int e2b_box_set_timeout(struct e2b_box *box, struct client *client, uint32_t timeout_s,
                        struct error *err);
int e2b_box_pause(struct e2b_box *box, struct client *client, struct error *err);

/* Wakes it if need be, and lets it live for at least this long. */
int e2b_box_resume(struct e2b_box *box, struct client *client, uint32_t timeout_s,
                   struct error *err);

/* Gives its timeout back to one that was paused here, and woken through the daemon's own API. */
void e2b_box_restore_timeout(struct e2b_box *box, struct client *client);

/*
 * A request's use of a guest. The daemon wakes a sandbox for any of its calls, even one that comes
 * after a pause, so the end of a visit puts that right. It borrows its strings, and may be zeroed.
 */
struct e2b_visit {
    const char *socket_path;
    const char *id;
    uint64_t pauses;
};

struct e2b_visit e2b_visit_begin(const char *socket_path, const char *id);
void e2b_visit_end(struct e2b_visit *visit);

/* For a call whose reply matters only as a success: takes it over, and gives 0, or -1 for NULL. */
int e2b_succeeded(json_object *reply);
