/*
 * Where a client looks for its daemon: HUTCH_SOCKET; the user's own daemon in HUTCH_HOME; the
 * operator's, if its socket is there; and last the user's own in its default folder.
 */
#pragma once

#include "host/paths.h"

enum location_kind {
    LOCATION_NAMED,    /* by HUTCH_SOCKET */
    LOCATION_OPERATOR, /* which a client never starts or stops */
    LOCATION_OWN,      /* which a client may start when it needs one */
};

struct location {
    enum location_kind kind;
    char *socket_path;
    char
        *state_dir; /* of the user's own daemon, whichever kind was found; may be NULL if another */
};

/* Paths are absolute. `operator_socket` is OPERATOR_SOCKET_PATH outside tests. */
int location_find(struct location *location, const char *operator_socket, struct error *err);
void location_free(struct location *location);
