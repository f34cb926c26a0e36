/*
 * What E2B's users expect inside a sandbox: the account "user" with sudo, and /bin/bash. A template
 * may name another user and a working folder. Those are kept in the sandbox's environment, since a
 * checkpoint carries that along.
 */
#pragma once

#include "e2b/call.h"

#define E2B_DEFAULT_USER "user"
#define E2B_USER_VARIABLE "HUTCH_E2B_USER"
#define E2B_WORKDIR_VARIABLE "HUTCH_E2B_WORKDIR"

/* Sets a sandbox up for this user, whom it adds if need be. */
int e2b_guest_prepare(struct client *client, const char *sandbox, const char *user,
                      struct error *err);

/* Runs a shell script as root. `arguments` ends with NULL. A failure tells its standard error. */
int e2b_guest_run(struct client *client, const char *sandbox, const char *script,
                  const char *const *arguments, struct error *err);

/* Appends a small file. */
int e2b_guest_read(struct client *client, const char *sandbox, const char *path,
                   struct buffer *content, struct error *err);

/* Writes one that only root may read. */
int e2b_guest_write(struct client *client, const char *sandbox, const char *path, const char *text,
                    struct error *err);

/* Each of these takes the daemon's view of a sandbox. */
const char *e2b_default_user(json_object *view);

/*
 * An absolute path, which the caller frees. "~" and relative paths start at the user's home. NULL
 * and "" are the template's working folder, or else that home.
 */
char *e2b_guest_path(struct client *client, json_object *view, const char *user, const char *path,
                     struct error *err);

/* The same for a call's sandbox and user. */
char *e2b_path(struct e2b_call *call, const char *path, struct error *err);

/* Sets `call->user`, from "username" in the query, Basic credentials, or the template. */
int e2b_read_user(struct e2b_call *call, struct error *err);

/* Sets `env` in a request to run something: E2B's own variables, and then `given`, if any. */
void e2b_put_env(json_object *request, const struct e2b_box *box, json_object *given);
