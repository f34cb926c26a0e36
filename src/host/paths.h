/* Where a user's own daemon lives. The daemon and its clients must agree, so both ask here. */
#pragma once

#include "base/error.h"

#define OPERATOR_SOCKET_PATH "/run/hutch/hutch.sock"
#define STATE_SOCKET_NAME "hutch.sock"

/* Each of these returns an absolute path, which the caller frees. Nothing needs to exist. */

/* $HUTCH_HOME, else $XDG_STATE_HOME/hutch, else ~/.local/state/hutch. */
char *paths_state_folder(struct error *err);

/* `path` as seen from the folder `base`, or from the current one if that is NULL. */
char *paths_absolute(const char *base, const char *path, struct error *err);
